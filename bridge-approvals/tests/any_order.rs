//! The guarantees, against a model of the host, in any order of events.

use std::collections::{HashMap, HashSet, VecDeque};

use bridge_approvals::{Answer, Approvals, CONFIRM_WITHIN, Effect, Kind, Millis, Receipt, Refusal, Request};
use proptest::{prelude::*, test_runner::RngSeed};

#[derive(Clone, Debug)]
enum Step {
    Ask {
        id: u8,
        timeout: Millis,
    },
    Answer {
        id: u8,
        right_session: bool,
        allow: bool,
    },
    /// Another client answers at the host, or with `None` the agent withdraws.
    Elsewhere {
        id: u8,
        allow: Option<bool>,
    },
    Tick(Millis),
    /// The oldest answer on its way reaches the host, or is lost.
    Deliver {
        lost: bool,
    },
    /// The oldest decision on its way reaches the machine.
    Report,
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        (0..4u8, 0..3 * CONFIRM_WITHIN).prop_map(|(id, timeout)| Step::Ask { id, timeout }),
        (0..4u8, prop::bool::weighted(0.8), any::<bool>())
            .prop_map(|(id, right_session, allow)| Step::Answer { id, right_session, allow }),
        (0..12u8, any::<Option<bool>>()).prop_map(|(id, allow)| Step::Elsewhere { id, allow }),
        (0..CONFIRM_WITHIN).prop_map(Step::Tick),
        prop::bool::weighted(0.2).prop_map(|lost| Step::Deliver { lost }),
        Just(Step::Report),
    ]
}

fn answer(allow: bool) -> Answer<()> {
    if allow { Answer::Allow } else { Answer::Refuse }
}

#[derive(Default)]
struct World {
    machine: Approvals<(), ()>,
    now: Millis,
    deadlines: HashMap<String, Millis>,
    decisions: HashMap<String, Option<Answer<()>>>,
    to_host: VecDeque<(String, Answer<()>)>,
    from_host: VecDeque<String>,
    allowed_in_time: HashSet<String>,
    awaiting_receipt: HashMap<String, Answer<()>>,
    settled: HashSet<String>,
}

impl World {
    fn play(&mut self, step: Step) {
        match step {
            Step::Ask { id, timeout } if !self.decisions.contains_key(&id.to_string()) => {
                let (id, deadline) = (id.to_string(), Some(self.now + timeout));
                self.deadlines.entry(id.clone()).or_insert(self.now + timeout);
                self.machine.ask(Request {
                    id,
                    session: "s".into(),
                    kind: Kind::Approval,
                    deadline,
                    detail: (),
                });
            }
            Step::Ask { .. } => {}
            Step::Answer { id, right_session, allow } => {
                let (id, session) = (id.to_string(), if right_session { "s" } else { "other" });
                if let Ok(send) = self.machine.answer(&id, Some(session), answer(allow), self.now) {
                    assert!(right_session && self.now < self.deadlines[&id] && !self.settled.contains(&id));
                    self.allowed_in_time.extend(allow.then(|| id.clone()));
                    assert_eq!(
                        self.awaiting_receipt.insert(id, answer(allow)),
                        None,
                        "two answers under way"
                    );
                    self.perform([send]);
                }
            }
            Step::Elsewhere { id, allow } => self.host_decides(id.to_string(), allow.map(answer)),
            Step::Tick(passed) => {
                self.now += passed;
                let effects = self.machine.tick(self.now);
                assert!(
                    !effects
                        .iter()
                        .any(|effect| matches!(effect, Effect::Send { answer: Answer::Allow, .. }))
                );
                assert!(self.machine.next_tick().is_none_or(|next| next > self.now));
                self.perform(effects);
            }
            Step::Deliver { lost } => {
                if let Some((id, answer)) = self.to_host.pop_front().filter(|_| !lost) {
                    self.host_decides(id, Some(answer));
                }
            }
            Step::Report => {
                if let Some(id) = self.from_host.pop_front() {
                    let effect = self.machine.decide(&id, self.decisions[&id].as_ref());
                    self.perform(effect);
                    assert!(self.settled.insert(id));
                }
            }
        }
    }

    fn host_decides(&mut self, id: String, decision: Option<Answer<()>>) {
        if self.deadlines.contains_key(&id) && !self.decisions.contains_key(&id) {
            self.decisions.insert(id.clone(), decision);
            self.from_host.push_back(id);
        }
    }

    fn perform(&mut self, effects: impl IntoIterator<Item = Effect<()>>) {
        for effect in effects {
            match effect {
                Effect::Send { id, answer } => {
                    assert!(answer == Answer::Refuse || self.allowed_in_time.contains(&id));
                    assert!(!self.settled.contains(&id), "answered after its decision");
                    self.to_host.push_back((id, answer));
                }
                Effect::Tell { id, receipt } => {
                    let given = self.awaiting_receipt.remove(&id);
                    assert!(given.is_some(), "a receipt for nobody");
                    if receipt != Receipt::Unconfirmed {
                        assert_eq!(receipt == Receipt::Accepted, self.decisions[&id] == given);
                    }
                }
            }
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default()
    })]

    #[test]
    fn each_request_is_decided_once_and_allowed_only_by_an_answer(steps in prop::collection::vec(step(), 0..60)) {
        let mut world = World::default();
        steps.into_iter().for_each(|step| world.play(step));

        world.play(Step::Tick(4 * CONFIRM_WITHIN));
        while !world.to_host.is_empty() || !world.from_host.is_empty() {
            world.play(Step::Deliver { lost: false });
            world.play(Step::Report);
        }
        prop_assert_eq!(world.settled.len(), world.deadlines.len());
        prop_assert!(world.awaiting_receipt.is_empty() && world.machine.next_tick().is_none());
    }
}

#[test]
fn a_misfit_answer_leaves_a_question_pending_and_no_deadline_never_expires() {
    let mut machine = Approvals::<(), u8>::default();
    machine.ask(Request {
        id: "q".into(),
        session: "s".into(),
        kind: Kind::Question,
        deadline: None,
        detail: (),
    });
    assert_eq!(machine.answer("q", None, Answer::Allow, 0), Err(Refusal::WrongKind));
    assert_eq!(machine.tick(Millis::MAX), []);
    assert!(machine.answer("q", None, Answer::Reply(1), 0).is_ok());
    let told = machine.decide("q", Some(&Answer::Reply(2)));
    assert_eq!(told, Some(Effect::Tell { id: "q".into(), receipt: Receipt::NotPending }));
}
