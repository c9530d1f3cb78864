//! Work requests that are linked once, so that posting allocates nothing.

use std::ptr;

use rdma_sys as sys;

use super::handle::Zeroed;
use crate::fabric::{PartlyPosted, Result};

/// The fields that send and receive requests share.
pub(super) trait WorkRequest: Zeroed {
    fn set_next(&mut self, next: *mut Self);
    fn set_segment(&mut self, segment: *mut sys::ibv_sge);
}

macro_rules! work_request {
    ($($request:ty),*) => {$(
        impl WorkRequest for $request {
            fn set_next(&mut self, next: *mut Self) {
                self.next = next;
            }

            fn set_segment(&mut self, segment: *mut sys::ibv_sge) {
                (self.sg_list, self.num_sge) = (segment, 1);
            }
        }
    )*};
}

work_request!(sys::ibv_send_wr, sys::ibv_recv_wr);

pub(super) struct Chain<W> {
    // The vectors are never resized and only reached through `as_mut_ptr`, so the links stay valid.
    requests: Vec<W>,
    segments: Vec<sys::ibv_sge>,
}

// SAFETY: a chain's pointers lead into its own heap storage, or are rewritten before each use.
unsafe impl<W> Send for Chain<W> {}

impl<W: WorkRequest> Chain<W> {
    pub fn new(capacity: u16, local_key: u32) -> Self {
        let capacity = usize::from(capacity).max(1);
        let mut requests: Vec<_> = (0..capacity).map(|_| W::zeroed()).collect();
        let mut segment = sys::ibv_sge::zeroed();
        segment.lkey = local_key;
        let mut segments = vec![segment; capacity];
        let (first, first_segment) = (requests.as_mut_ptr(), segments.as_mut_ptr());
        for index in 0..capacity {
            // SAFETY: the index is within both vectors. `post` cuts the last link before use.
            unsafe {
                (*first.add(index)).set_segment(first_segment.add(index));
                (*first.add(index)).set_next(first.add(index + 1));
            }
        }
        Self { requests, segments }
    }

    /// Builds a request for each item with `fill`, and passes `submit` the list and a `bad_wr`, as
    /// `ibv_post_send` takes them. More items than the capacity take several calls.
    pub fn post<T>(
        &mut self,
        items: impl Iterator<Item = T>,
        mut fill: impl FnMut(T, &mut W, &mut sys::ibv_sge),
        mut submit: impl FnMut(*mut W, &mut *mut W) -> Result<()>,
    ) -> Result<(), PartlyPosted> {
        let capacity = self.requests.len();
        let (first, first_segment) = (self.requests.as_mut_ptr(), self.segments.as_mut_ptr());
        let mut items = items.fuse();
        let mut posted = 0;
        loop {
            let mut len = 0;
            for item in items.by_ref().take(capacity) {
                // SAFETY: `len` is below the capacity, and nothing else refers to these two.
                unsafe { fill(item, &mut *first.add(len), &mut *first_segment.add(len)) };
                len += 1;
            }
            if len == 0 {
                return Ok(());
            }
            // SAFETY: `len` is from one to the capacity.
            unsafe { (*first.add(len - 1)).set_next(ptr::null_mut()) };
            let mut bad_wr = ptr::null_mut();
            let result = submit(first, &mut bad_wr);
            // SAFETY: `len` is unchanged. This restores the link that was cut.
            unsafe { (*first.add(len - 1)).set_next(first.add(len)) };
            if let Err(error) = result {
                let taken = (0..len).find(|&index| first.wrapping_add(index) == bad_wr);
                return Err(PartlyPosted {
                    posted: posted + taken.unwrap_or(len),
                    error,
                });
            }
            posted += len;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fabric::Call;

    /// Posts requests numbered from zero to a queue with `room`. Returns the lists that it took.
    fn post(
        chain: &mut Chain<sys::ibv_recv_wr>,
        count: u64,
        room: u64,
    ) -> (Vec<Vec<u64>>, Option<usize>) {
        let mut lists = Vec::new();
        let result = chain.post(
            0..count,
            |number, request, segment| (request.wr_id, segment.addr) = (number, number),
            |mut next, bad_wr| {
                lists.push(Vec::new());
                // SAFETY: a chain's links lead to its own requests and segments, or are null.
                while let Some(request) = unsafe { next.as_ref() } {
                    if request.wr_id == room {
                        *bad_wr = next;
                        return Err(Call::PostReceive.failed(libc::ENOMEM));
                    }
                    // SAFETY: a request's segment belongs to the chain too.
                    let number = unsafe { (*request.sg_list).addr };
                    lists.last_mut().unwrap().push(number);
                    next = request.next;
                }
                Ok(())
            },
        );
        (lists, result.err().map(|partly| partly.posted))
    }

    #[test]
    fn a_list_is_one_post_up_to_the_capacity() {
        let mut chain = Chain::new(3, 0);
        assert_eq!(post(&mut chain, 0, 9), (vec![], None));
        assert_eq!(post(&mut chain, 1, 9), (vec![vec![0]], None));
        assert_eq!(post(&mut chain, 3, 9), (vec![vec![0, 1, 2]], None));
        assert_eq!(post(&mut chain, 4, 9), (vec![vec![0, 1, 2], vec![3]], None));
    }

    #[test]
    fn a_refusal_tells_how_many_were_taken() {
        let mut chain = Chain::new(3, 0);
        assert_eq!(post(&mut chain, 2, 0), (vec![vec![]], Some(0)));
        assert_eq!(
            post(&mut chain, 9, 4),
            (vec![vec![0, 1, 2], vec![3]], Some(4))
        );
    }
}
