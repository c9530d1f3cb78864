//! A token is never dropped for want of room, however much data comes before it.

use super::prelude::*;
use crate::cluster::MemberId;
use crate::totem::Token;

fn linked(protection: Protection) -> Story {
    let mut story = Story::idle(scripted(Setup {
        protection,
        ..Setup::new(Roce, 2)
    }));
    story.perform(A, Action::SetTarget(2));
    story.perform(A, Action::Multicast(data(A, 10)));
    story.run(300);
    story.received(B);
    story
}

fn visit(story: &mut Story, frames: usize, tokens: u32) {
    story.with_host(A, |host| {
        (0..frames).for_each(|_| host.perform(Action::BatchedMulticast(data(A, 10))));
        (1..=tokens).for_each(|number| host.perform(token(number)));
    });
}

fn has_token(story: &Story, id: MemberId, number: u32) -> bool {
    let is_it =
        |body: &Body| matches!(body, Body::Token(Token { token_seq, .. }) if *token_seq == number);
    story.received(id).iter().any(is_it)
}

#[test]
fn a_visit_that_is_longer_than_the_send_queue_does_not_crowd_out_its_token() {
    let mut story = linked(Protection::Off);
    visit(&mut story, 500, 1);
    story.run(2);
    assert!(has_token(&story, B, 1));
}

#[test]
fn a_token_waits_for_a_send_queue_that_is_full_to_the_last_slot() {
    let mut story = linked(Protection::Off);
    story.inject(SendsStalled(story.port(A)));
    visit(&mut story, 201, 20);
    story.run(300);
    story.heal(SendsStalled(story.port(A)));
    story.run(7);
    assert!(has_token(&story, B, 20));
    assert_eq!(story.drops(A, DropCause::SendQueue), 0);
}

#[test]
fn sealed_multicasts_leave_a_buffer_for_the_token_behind_them() {
    let mut story = linked(Protection::Require);
    story.stall(B, ms(10));
    visit(&mut story, 200, 1);
    story.run(20);
    assert!(story.drops(B, DropCause::NoBuffer) > 0);
    assert!(has_token(&story, B, 1));
}

#[test]
fn a_lone_node_s_own_messages_leave_a_buffer_for_its_token() {
    let mut story = Story::idle(scripted(Setup::new(Roce, 1)));
    story.perform(A, Action::SetTarget(1));
    visit(&mut story, 1024, 1);
    story.run(5);
    assert!(has_token(&story, A, 1));
}

#[test]
fn a_reload_that_raises_the_window_loses_no_token() {
    for protection in [Protection::Off, Protection::Require] {
        let mut story = Story::idle(Setup {
            protection,
            ..Setup::new(InfiniBand, 3)
        });
        for id in story.everyone() {
            let tuning = &mut story.host(id).totem.borrow_mut().tuning;
            (tuning.max_messages, tuning.window_size) = (400, 1000);
        }
        story.with_host(A, |host| host.submit(1000, 100));
        let delivered =
            |it: &Story| it.all(|id| it.host(id).totem.borrow().deliveries.len() == 1000);
        // A lost token would be sent again after 238 ms.
        story.until(200, delivered);
        story.assert_undisturbed();
    }
}
