//! An agent and a command whose clocks are wrong, by libfaketime.

use defib_common::resources::{EventState, StateReason};
use defib_tests::{Machine, Rehearsal, clock_from, plan};

use crate::*;

#[test]
fn a_hold_lasts_as_long_as_was_asked_whatever_the_commands_clock_says_and_through_a_step_of_the_agents() {
    let host = Rehearsal::default();
    host.write("config/plan.yaml", &plan(ALWAYS));
    let set_clock = |offset: &str| host.run(&format!("echo {offset} >next; mv next clock"));
    set_clock("+0");
    host.start_as(&format!("{} {}", clock_from("clock"), Rehearsal::AGENT));
    host.run(&format!("defib repair {OTHER} --wait; defib approve --all --persistent --for 1h"));
    host.run(&format!("echo -10m >behind; {} defib --socket agent.sock hold --for 5m", clock_from("behind")));
    assert_eq!(host.inject(GPU, "wedged").state_reason, StateReason::OnHold);
    let before = host.snapshot();

    set_clock("+2y");
    host.reload();
    set_clock("+0");
    host.reload();
    let after = host.snapshot();
    assert_eq!((after.holds, after.approvals), (before.holds, before.approvals));
    assert_eq!(host.await_state(GPU, EventState::Blocked).attempts, []);
}
