//! What `check` has found.

use serde::Serialize;

use crate::conf::Fallback;
use crate::outcome::Problem;

/// Every path has a finding for each of these. Other checks report only what they object to.
pub const PATH_CHECKS: [&str; 6] = ["address", "device", "port", "mtu", "memory", "join"];
/// Only InfiniBand has a subnet manager, which can refuse a port.
pub const INFINIBAND_CHECK: &str = "group";

#[derive(Serialize)]
pub struct Finding {
    pub check: &'static str,
    pub path: Option<usize>,
    pub result: Verdict,
    pub detail: String,
    pub remedy: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Ok,
    Warning,
    Failed,
    Skipped,
}

/// The findings so far, and the path that is being checked.
#[derive(Default)]
pub struct Findings {
    pub all: Vec<Finding>,
    pub path: Option<usize>,
    pub on_infiniband: bool,
}

impl Findings {
    fn add(
        &mut self,
        check: &'static str,
        result: Verdict,
        detail: String,
        remedy: Option<String>,
    ) {
        self.all.push(Finding {
            check,
            path: self.path,
            result,
            detail,
            remedy,
        });
    }

    pub fn pass(&mut self, check: &'static str, detail: String) {
        self.add(check, Verdict::Ok, detail, None);
    }

    pub fn skip(&mut self, check: &'static str, why: String) {
        self.add(check, Verdict::Skipped, why, None);
    }

    pub fn complain(&mut self, check: &'static str, verdict: Verdict, problem: Problem) {
        self.add(check, verdict, problem.detail, Some(problem.remedy));
    }

    pub fn lack_multicast(&mut self, check: &'static str, fallback: Fallback, fault: Problem) {
        match fallback.without_multicast(fault) {
            Ok(warning) => self.complain(check, Verdict::Warning, warning),
            Err(fault) => self.complain(check, Verdict::Failed, fault),
        }
    }

    pub fn require<T>(&mut self, check: &'static str, result: Result<T, Problem>) -> Option<T> {
        let failed = |problem| self.complain(check, Verdict::Failed, problem);
        result.map_err(failed).ok()
    }

    /// Marks the path's remaining checks as skipped, so that each check has one finding.
    pub fn skip_the_rest(&mut self) {
        let last = self.on_infiniband.then_some(INFINIBAND_CHECK);
        for check in PATH_CHECKS.into_iter().chain(last) {
            let is_it = |each: &Finding| each.path == self.path && each.check == check;
            match self.all.iter().position(is_it) {
                Some(index) => self.all[index..].rotate_left(1),
                None => self.skip(check, "not tried".into()),
            }
        }
    }
}
