//! A notes server on standard input and output: `cargo run -p embed-example -- NOTES DSH_HOME INDEX`.
//!
//! `read PATH` and `search TEXT` answer at once. `write PATH TEXT` waits a minute for `allow ID`.

use std::{error::Error, path::Path, time::Instant};

use bridge_approvals::{Answer, Approvals, Effect, Kind, Millis, Request};
use bridge_fs_jail::{Folders, Jail, PageRequest, SensitiveNames, WriteMode};
use bridge_sessions::{History, Query, Scope};

struct Notes {
    jail: Jail,
    history: History,
    /// The path and text of each write that waits.
    approvals: Approvals<(String, String), ()>,
    asked: u32,
}

impl Notes {
    fn open(notes: &Path, dsh_home: &Path, index: &Path) -> Result<Self, Box<dyn Error>> {
        let folders = Folders::new(
            std::env::home_dir().unwrap_or_default(),
            vec![notes.into()],
            vec![dsh_home.into(), index.into()],
        )?;
        let (jail, history) = (
            Jail::new(folders, SensitiveNames::new(["*.private"])?),
            History::new(dsh_home.join("sessions"), index.into()),
        );
        Ok(Self { jail, history, approvals: Approvals::default(), asked: 0 })
    }

    fn serve(&mut self, line: &str, now: Millis) -> Result<String, Box<dyn Error>> {
        // This server is its own host, so each answer that the machine sends is the decision.
        for effect in self.approvals.tick(now) {
            if let Effect::Send { id, answer } = effect {
                self.approvals.decide(&id, Some(&answer));
            }
        }
        match line.split_once(' ').unwrap_or((line, "")) {
            ("read", path) => Ok(self.jail.read(path.as_ref(), PageRequest::default())?.lines.join("\n")),
            ("search", text) => Ok(format!(
                "{} sessions",
                self.history.search(&Query::literal(text)?, &Scope::default(), 0..0).total
            )),
            ("write", rest) => {
                let (path, text) = rest.split_once(' ').ok_or("usage: write PATH TEXT")?;
                self.asked += 1;
                let (id, detail) = (self.asked.to_string(), (path.into(), text.into()));
                self.approvals.ask(Request {
                    id,
                    session: "stdin".into(),
                    kind: Kind::Approval,
                    deadline: Some(now + 60_000),
                    detail,
                });
                Ok(format!("to go ahead: allow {}", self.asked))
            }
            ("allow", id) => {
                self.approvals.answer(id, None, Answer::Allow, now)?;
                let (path, text) = self.approvals.get(id).ok_or("unknown id")?.detail.clone();
                self.approvals.decide(id, Some(&Answer::Allow));
                self.jail.write(path.as_ref(), text.as_bytes(), WriteMode::Overwrite)?;
                Ok("written".into())
            }
            _ => Err("use read, search, write or allow".into()),
        }
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [notes, dsh_home, index] = &arguments[..] else { return Err("usage: NOTES DSH_HOME INDEX".into()) };
    let (mut notes, start) =
        (Notes::open(notes.as_ref(), dsh_home.as_ref(), index.as_ref())?, Instant::now());
    for line in std::io::stdin().lines() {
        let reply = notes.serve(line?.trim(), start.elapsed().as_millis() as Millis);
        println!("{}", reply.unwrap_or_else(|error| format!("error: {error}")));
    }
    Ok(())
}

#[test]
fn a_write_needs_a_timely_yes_and_stays_in_the_jail() {
    let [root, home] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let mut notes = Notes::open(root.path(), home.path(), &home.path().join("index")).unwrap();
    let script = [
        ("write a one", 0),
        ("allow 1", 1),
        ("write a two", 2),
        ("allow 2", 99_000),
        ("read a", 99_000),
        ("read ../x", 99_000),
        ("search x", 99_000),
    ];
    let replies = script.map(|(line, now)| notes.serve(line, now).unwrap_or_else(|_| "refused".into()));
    assert_eq!(replies[1..], ["written", "to go ahead: allow 2", "refused", "one", "refused", "0 sessions"]);
}
