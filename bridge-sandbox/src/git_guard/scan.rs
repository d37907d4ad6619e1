//! Visits all that git would obey in the git folders of the areas.
//!
//! Arming and sweeping share this one route, so nothing can be taken as trusted that a sweep did not see.
//! A sweep repairs each thing before it follows it, so a planted link or include leads it nowhere.

use std::{
    collections::{BTreeSet, HashSet},
    env,
    ffi::{OsStr, OsString},
    io,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use super::{
    config::ConfigTool,
    disarm::Disarmer,
    disk::{COPY_SUFFIX, Disk, Node},
    finder::Finder,
    state::{
        Entry, Place, Role, State, Targets, is_in_git_folder, link_target, printable, without_line_ends,
        worktrees,
    },
};

const MAX_STATE_BYTES: usize = 64 << 20;

#[derive(Default)]
pub struct ScanResult {
    state: State,
    state_bytes: usize,
    pub repairs: Vec<String>,
    pub failures: Vec<String>,
}

impl ScanResult {
    pub fn into_state(self) -> io::Result<State> {
        self.failures.into_iter().next().map_or(Ok(self.state), |failure| Err(io::Error::other(failure)))
    }
}

pub struct Scan<'a> {
    disk: &'a Disk,
    config: &'a mut ConfigTool,
    /// What a sweep compares with. Without it, the scan changes nothing and collects the state.
    trusted: Option<&'a State>,
    git_folders: BTreeSet<PathBuf>,
    visited: HashSet<(OsString, Role)>,
    pending: Vec<(PathBuf, Role, PathBuf)>,
    result: ScanResult,
}

impl<'a> Scan<'a> {
    pub fn new(disk: &'a Disk, config: &'a mut ConfigTool, trusted: Option<&'a State>) -> Self {
        let (git_folders, visited, pending, result) = Default::default();
        Self { disk, config, trusted, git_folders, visited, pending, result }
    }

    pub fn run(mut self, finder: &Finder) -> ScanResult {
        for folder in finder.candidates() {
            self.queue(folder.join(".git"), Role::DotGit, folder);
            if let Err(error) = self.examine_candidate(folder) {
                self.fail(folder, &error);
            }
        }
        self.visit_pending();
        let git_folders = self.git_folders.clone();
        for folder in &git_folders {
            finder.links_below(folder).for_each(|link| self.queue(link, Role::Link, folder));
        }
        self.visit_pending();
        for folder in &git_folders {
            self.queue(folder.join("hooks"), Role::HooksFolder, folder);
            self.queue(folder.join("config"), Role::Config, folder);
            self.queue(folder.join("config.worktree"), Role::Config, folder);
            self.queue_in(&folder.join("sequencer"), "opts", Role::PickOptions, folder);
            self.queue_in(&folder.join("rebase-merge"), "git-rebase-todo", Role::RebaseTodo, folder);
            self.queue_in(&folder.join("rebase-merge"), "strategy", Role::RebaseStrategy, folder);
            self.queue_alternates(&folder.join("objects"));
        }
        self.visit_pending();
        self.result
    }

    fn examine_candidate(&mut self, folder: &Path) -> io::Result<()> {
        let has = |name| self.disk.exists(&folder.join(name));
        if (has("commondir")? || has("objects")? && has("refs")?) && has("HEAD")? {
            self.add_git_folder(folder)?;
        }
        Ok(())
    }

    fn add_git_folder(&mut self, folder: &Path) -> io::Result<()> {
        let is_new = self.disk.holds(folder) && !self.git_folders.contains(folder);
        if is_new && self.disk.read(folder)? == Some(Node::Folder) {
            self.git_folders.insert(folder.to_owned());
            self.queue(folder.join("commondir"), Role::CommonDir, folder);
        }
        Ok(())
    }

    fn queue(&mut self, path: PathBuf, role: Role, base: &Path) {
        if self.disk.holds(&path) && self.visited.insert((path.clone().into(), role)) {
            self.pending.push((path, role, base.to_owned()));
        }
    }

    /// `folder` may lie behind one of the user's own links.
    fn queue_in(&mut self, folder: &Path, name: &str, role: Role, base: &Path) {
        if let Some(folder) = self.disk.resolve(folder) {
            self.queue(folder.join(name), role, base);
        }
    }

    fn queue_alternates(&mut self, objects: &Path) {
        self.queue_in(&objects.join("info"), "alternates", Role::Alternates, objects);
    }

    fn visit_pending(&mut self) {
        while let Some((path, role, base)) = self.pending.pop() {
            if let Err(error) = self.visit(Place { path: &path, role, base: &base }) {
                self.fail(&path, &error);
            }
        }
    }

    fn fail(&mut self, path: &Path, error: &io::Error) {
        let path = printable(path.as_os_str().as_bytes());
        self.result.failures.push(format!("{path} could not be made safe for git: {error}."));
    }

    fn visit(&mut self, place: Place) -> io::Result<()> {
        let mut found = self.read(place)?;
        let mut disarmer = Disarmer { disk: self.disk, config: self.config, git_folders: &self.git_folders };
        if let Some(trusted) = self.trusted
            && let Some(repair) =
                disarmer.disarm(place, found.as_ref(), trusted.get(place.path.as_os_str()))?
        {
            self.result.repairs.push(repair);
            found = self.read(place)?;
        }
        self.follow(place, found.as_ref())?;
        if let (None, Some(entry)) = (self.trusted, found) {
            if let Node::File(content) = &entry.node {
                self.result.state_bytes += content.bytes.len();
            }
            if self.result.state_bytes > MAX_STATE_BYTES {
                return Err(io::Error::other("the hooks and config files are too large to keep a copy of"));
            }
            self.result.state.insert(place.path.into(), entry);
        }
        Ok(())
    }

    fn read(&mut self, place: Place) -> io::Result<Option<Entry>> {
        let Some(node) = self.disk.read(place.path)? else { return Ok(None) };
        Ok(Some(Entry { targets: self.targets(place, &node)?, node }))
    }

    /// Reads each kind of pointer as git does.
    fn targets(&mut self, place: Place, node: &Node) -> io::Result<Targets> {
        let disk = self.disk;
        let resolve = |text: &[u8]| disk.resolve(&place.base.join(OsStr::from_bytes(text))).map(Into::into);
        Ok(match (place.role, node) {
            (role, Node::Link(text)) => {
                let target = link_target(disk, place.path, text);
                let mut targets = vec![target.clone()];
                // A `.git` link may lead to a file that points on.
                if let (Role::DotGit, Some(target)) = (role, target)
                    && let Some(file @ (Node::File(_) | Node::Opaque { .. })) = disk.read(target.as_ref())?
                {
                    targets.extend(self.targets(place, &file)?);
                }
                targets
            }
            (Role::DotGit, Node::Opaque { .. }) => vec![None],
            (Role::DotGit, Node::File(file)) => {
                without_line_ends(&file.bytes).strip_prefix(b"gitdir: ").map(resolve).into_iter().collect()
            }
            (Role::CommonDir, Node::File(file)) => vec![resolve(without_line_ends(&file.bytes))],
            (Role::Alternates, Node::File(file)) => (file.bytes.split(|&byte| byte == b'\n'))
                .filter(|line| !line.is_empty() && !line.starts_with(b"#"))
                .map(|line| if line.starts_with(b"\"") { None } else { resolve(line) })
                .collect(),
            (Role::Config, Node::File(file)) => match self.config.parse_if_it_names_paths(&file.bytes) {
                Some(keys) => worktrees(disk, &keys, place.base),
                None => Vec::new(),
            },
            _ => Vec::new(),
        })
    }

    fn follow(&mut self, place: Place, found: Option<&Entry>) -> io::Result<()> {
        let Place { path, role, base } = place;
        let mut targets = found.iter().flat_map(|entry| entry.targets.iter().flatten()).map(Path::new);
        match (role, found.map(|entry| &entry.node)) {
            (Role::Link, _) => {}
            (Role::DotGit, Some(Node::Folder)) => self.add_git_folder(path)?,
            (Role::DotGit, _) | (Role::CommonDir, Some(Node::File(_))) => {
                targets.try_for_each(|target| self.add_git_folder(target))?;
            }
            (_, Some(Node::Link(_))) => {
                for target in targets {
                    // Hooks that the user keeps in the project are the project's code, which the agent edits.
                    if !matches!(role, Role::HooksFolder | Role::Hook)
                        || is_in_git_folder(&self.git_folders, target)
                    {
                        self.queue(target.to_owned(), role, base);
                    }
                }
            }
            (Role::Alternates, _) => {
                for objects in targets {
                    self.queue_alternates(objects);
                    self.queue(objects.join("info"), Role::Link, objects);
                }
            }
            (Role::HooksFolder, Some(Node::Folder) | None) => self.queue_hooks(path, path)?,
            (Role::Hook, Some(Node::Folder) | None) => self.queue_hooks(path, base)?,
            (Role::Config, Some(Node::File(file))) => self.queue_named_in_config(place, &file.bytes),
            _ => {}
        }
        Ok(())
    }

    /// Queues what is in `folder`, and what should be.
    fn queue_hooks(&mut self, folder: &Path, hooks_folder: &Path) -> io::Result<()> {
        let mut hooks = Vec::new();
        let each = |name: &OsStr, _| {
            // A hook may run every file of a subfolder such as `pre-commit.d`, whatever its name.
            let is_inert =
                [".sample", COPY_SUFFIX].iter().any(|end| name.as_bytes().ends_with(end.as_bytes()));
            if !is_inert || folder != hooks_folder {
                hooks.push(folder.join(name));
            }
        };
        self.disk.list(folder, |_| {}, each)?;
        if let Some(trusted) = self.trusted {
            let below = trusted.range(folder.join("").into_os_string()..).map(|(path, _)| Path::new(path));
            let below = below.take_while(|path| path.starts_with(folder));
            hooks.extend(below.filter(|path| path.parent() == Some(folder)).map(Path::to_owned));
        }
        hooks.into_iter().for_each(|hook| self.queue(hook, Role::Hook, hooks_folder));
        Ok(())
    }

    fn queue_named_in_config(&mut self, Place { path, base, .. }: Place, bytes: &[u8]) {
        let Some(keys) = self.config.parse_if_it_names_paths(bytes) else { return };
        for (key, values) in keys.iter() {
            let (role, starts) = match key.as_slice() {
                // Hooks start in the work tree or in the git folder, depending on the command.
                b"core.hookspath" => (Role::HooksFolder, [base.parent(), Some(base)]),
                _ if key.starts_with(b"include") && key.ends_with(b".path") => {
                    (Role::Config, [path.parent(), None])
                }
                _ => continue,
            };
            for value in values.iter().flatten() {
                let named = Path::new(OsStr::from_bytes(value));
                let in_home = named.strip_prefix("~").ok().and_then(|rest| Some(env::home_dir()?.join(rest)));
                for start in starts.iter().flatten() {
                    if let Some(target) = self.disk.resolve(&start.join(in_home.as_deref().unwrap_or(named)))
                        && is_in_git_folder(&self.git_folders, &target)
                        && !self.git_folders.contains(&target)
                    {
                        self.queue(target, role, base);
                    }
                }
            }
        }
    }
}
