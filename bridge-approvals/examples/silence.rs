//! Nobody answers, so the request is refused, and a late "yes" changes nothing.

use bridge_approvals::{Answer, Approvals, Kind, Request};

fn main() {
    let mut approvals = Approvals::<&str, ()>::default();
    let (id, session) = ("a1".into(), "s1".into());
    approvals.ask(Request { id, session, kind: Kind::Approval, deadline: Some(120_000), detail: "git push" });
    println!("pending: {:?}", approvals.pending(0).collect::<Vec<_>>());

    let now = approvals.next_tick().unwrap_or_default();
    println!("at {now} ms: {:?}", approvals.tick(now));
    println!("a late answer: {:?}", approvals.answer("a1", Some("s1"), Answer::Allow, now + 1));
}
