//! A made-up session store with known strings planted in it, for tests and benchmarks of search.

mod log;
mod session;
mod text;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use fastrand::Rng;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use self::log::{Log, SURFACE};
use self::session::{Common, Session, message};

const LOG: &str = "session.v4.jsonl.zstd";
const NEEDLES: &str = "needles.json";

/// A needle's name, query, planted text and place, and the one session in how many that gets it.
const PLANTS: [(&str, &str, &str, Place, usize); 9] = [
    ("rare", "wombatglyph", " wombatglyph ", Place::Answer, 199),
    ("common", "jabberwock", " jabberwock ", Place::Prompt, 3),
    ("substring", "KelpHarbor", " loadKelpHarborMap ", Place::Answer, 41),
    ("chinese_2_chars", "鹦鹉", "先看鹦鹉模块的输出。", Place::Prompt, 37),
    ("chinese_clause", "翡翠码头开张", "，翡翠码头开张，", Place::Prompt, 43),
    ("tool_output", "basaltkingfisher", " basaltkingfisher ", Place::Tool, 47),
    ("json_escaped", r#""D:\quiver""#, r#" "D:\quiver" "#, Place::Answer, 53),
    ("reasoning_only", "nougatcyclone", " nougatcyclone ", Place::Reasoning, 29),
    ("injected_only", "fjordmacaque", " fjordmacaque ", Place::Context, 31),
];

/// A Harness home that holds `sessions/` and `needles.json`.
///
/// A generated session has about 217 KB of rows, of which a person would see some 15%: English, Chinese
/// and code.
pub struct Corpus {
    home: PathBuf,
    /// The planted strings, by name: `rare`, `common`, `chinese_2_chars`, `reasoning_only` and more.
    pub needles: BTreeMap<String, Needle>,
}

/// A string that occurs only where it was planted.
#[derive(Serialize, Deserialize)]
pub struct Needle {
    /// What to search for.
    pub query: String,
    /// The kind of text that holds it.
    #[serde(rename = "where")]
    pub place: Place,
    /// The ids of the sessions that hold it.
    pub sessions: BTreeSet<String>,
}

/// Where a needle lies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Place {
    /// In what the user wrote.
    Prompt,
    /// In what the model said.
    Answer,
    /// In a tool's output.
    Tool,
    /// In a message that Harness injected.
    Context,
    /// In the model's reasoning.
    Reasoning,
}

impl Corpus {
    /// Writes `sessions` sessions into `home`, on all cores. With one seed, a small corpus is the start of a
    /// large one.
    pub fn generate(home: &Path, sessions: usize, seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let common = Common::new(&mut rng);
        let gets = |number: usize, plant: usize| number % PLANTS[plant].4 == plant;
        let write = |(number, rng)| {
            let plants = (0..PLANTS.len()).filter(|plant| gets(number, *plant));
            let plants = plants.map(|plant| (PLANTS[plant].3, PLANTS[plant].2)).collect();
            let Session { id, project, log, .. } = Session::generate(&common, rng, number, plants);
            let folder = home.join(format!("sessions/--srv-{project}--/{id}"));
            fs::create_dir_all(&folder).unwrap();
            fs::write(folder.join(LOG), log.frames).unwrap();
            id
        };
        let rngs: Vec<_> = (0..sessions).map(|_| rng.fork()).collect();
        let ids: Vec<_> = rngs.into_par_iter().enumerate().map(write).collect();

        let needles = PLANTS.iter().enumerate().map(|(plant, &(name, query, _, place, _))| {
            let holders =
                (0..sessions).filter(|number| gets(*number, plant)).map(|number| ids[number].clone());
            (name.to_owned(), Needle { query: query.to_owned(), place, sessions: holders.collect() })
        });
        let corpus = Self { home: home.to_owned(), needles: needles.collect() };
        // Last, so that it also marks the corpus as whole.
        fs::write(home.join(NEEDLES), serde_json::to_vec_pretty(&corpus.needles).unwrap()).unwrap();
        corpus
    }

    /// The corpus in `home`, from this generator or another, if it has a `needles.json`.
    pub fn open(home: &Path) -> Option<Self> {
        let needles = serde_json::from_slice(&fs::read(home.join(NEEDLES)).ok()?);
        Some(Self { home: home.to_owned(), needles: needles.expect("needles.json lists needles") })
    }

    /// Copies it into another Harness home.
    pub fn copy_to(&self, home: &Path) -> Self {
        for file in self.logs().into_iter().chain([self.home.join(NEEDLES)]) {
            let copy = home.join(file.strip_prefix(&self.home).unwrap());
            fs::create_dir_all(copy.parent().unwrap()).unwrap();
            fs::copy(file, copy).unwrap();
        }
        Self::open(home).unwrap()
    }

    /// The `sessions` folder.
    pub fn store(&self) -> PathBuf {
        self.home.join("sessions")
    }

    /// Every session's log, in order of path.
    pub fn logs(&self) -> Vec<PathBuf> {
        Self::logs_in(&self.home)
    }

    /// The same for any Harness home.
    pub fn logs_in(home: &Path) -> Vec<PathBuf> {
        let entries = |folder| fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
        let mut logs: Vec<_> = entries(home.join("sessions"))
            .flat_map(entries)
            .map(|folder| folder.join(LOG))
            .filter(|log| log.exists())
            .collect();
        logs.sort();
        logs
    }

    /// The id of the session that a log belongs to.
    pub fn id_of(log: &Path) -> &str {
        log.parent().and_then(Path::file_name).and_then(|id| id.to_str()).unwrap()
    }

    /// A log's rows, from its header on.
    pub fn rows(log: &Path) -> Vec<Value> {
        let mut text = Vec::new();
        // A Harness that was killed can leave a torn tail.
        let _ = zstd::stream::copy_decode(File::open(log).unwrap(), &mut text);
        serde_json::Deserializer::from_slice(&text).into_iter().map_while(Result::ok).collect()
    }

    /// Appends a frame with one prompt to a log.
    pub fn append_prompt(log: &Path, text: &str) {
        let rows = Self::rows(log);
        let mut more = Log::new(rows.len() - 1, rows[rows.len() - 1]["time"].as_u64().unwrap());
        more.row_with(
            "user/message",
            message(&mut Rng::new(), "user", text, json!({"kind": "user"})),
            SURFACE,
        );
        more.flush();
        File::options().append(true).open(log).unwrap().write_all(&more.frames).unwrap();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_small_corpus_is_the_start_of_a_large_one_with_the_same_seed() {
        let logs = |sessions, seed| -> BTreeSet<_> {
            let home = tempfile::tempdir().unwrap();
            Corpus::generate(home.path(), sessions, seed)
                .logs()
                .iter()
                .map(|log| fs::read(log).unwrap())
                .collect()
        };
        let large = logs(6, 1);
        assert_eq!(logs(3, 1).intersection(&large).count(), 3);
        assert!(logs(3, 2).is_disjoint(&large));
    }
}
