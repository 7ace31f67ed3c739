//! Cgroups that tests make or look at, on v1, v2 and hybrid hosts alike.

use std::{
    fs,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use crate::{PATIENCE, read, write};

/// One mounted tree of cgroups.
#[derive(Debug, Clone)]
pub struct Hierarchy {
    /// Its controllers on v1, such as `cpu,cpuacct` or `name=systemd`; empty for the unified one.
    pub names: String,
    /// Where it is mounted.
    pub mount: PathBuf,
    root: PathBuf,
}

impl Hierarchy {
    /// All that are mounted.
    pub fn all() -> Vec<Self> {
        let mounts = read("/proc/self/mountinfo");
        let find = |names: &str| {
            mounts.lines().find_map(|line| {
                let (mount, system) = line.split_once(" - ")?;
                let (mount, system): (Vec<_>, Vec<_>) = (mount.split(' ').collect(), system.split(' ').collect());
                let matches = match system[0] {
                    "cgroup2" => names.is_empty(),
                    "cgroup" => names.split(',').all(|name| system[2].split(',').any(|option| option == name)),
                    _ => false,
                };
                matches.then(|| Self { names: names.into(), mount: mount[4].into(), root: mount[3].into() })
            })
        };
        read("/proc/self/cgroup").lines().filter_map(|line| find(line.split(':').nth(1)?)).collect()
    }

    /// The one in which we have this controller, by its name on v2.
    pub fn with(controller: &str) -> Option<Self> {
        let own = Cgroup::own();
        own.find(controller).map(|(hierarchy, _)| hierarchy.clone())
    }

    /// Whether this is the v2 hierarchy.
    pub fn is_unified(&self) -> bool {
        self.names.is_empty()
    }
}

/// Whether the memory controller is on cgroup v2.
pub fn is_v2() -> bool {
    Hierarchy::with("memory").is_some_and(|hierarchy| hierarchy.is_unified())
}

/// Every cgroup that is named as jobcell names them.
pub fn job_cgroups() -> Vec<PathBuf> {
    let mut all = Cgroup::top().descendants();
    all.retain(|dir| dir.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"jobcell")));
    all
}

/// A cgroup in each hierarchy. One that a test made is removed when it is dropped, unless something is left in it.
#[derive(Debug)]
pub struct Cgroup {
    dirs: Vec<(Hierarchy, PathBuf)>,
    made: bool,
}

impl Cgroup {
    /// A new one, at the top of the test's tree.
    pub fn new(name: &str) -> Self {
        Self::top().child(name)
    }

    /// The top of the test's tree.
    pub fn top() -> Self {
        let dirs = Hierarchy::all().into_iter().map(|hierarchy| (hierarchy.clone(), hierarchy.mount));
        Self { dirs: dirs.collect(), made: false }
    }

    /// The one that this process is in.
    pub fn own() -> Self {
        Self::of("self")
    }

    /// The one that a process is in.
    pub fn of(pid: impl std::fmt::Display) -> Self {
        let membership = read(format!("/proc/{pid}/cgroup"));
        let dirs = Hierarchy::all().into_iter().filter_map(|hierarchy| {
            let prefix = format!("{}:", hierarchy.names);
            let path = membership.lines().find_map(|line| line.split_once(':')?.1.strip_prefix(&prefix))?;
            let dir = hierarchy.mount.join(Path::new(path).strip_prefix(&hierarchy.root).ok()?);
            Some((hierarchy, dir.components().collect()))
        });
        Self { dirs: dirs.collect(), made: false }
    }

    /// The nearest that can have children with controllers, which on v2 one that holds processes cannot.
    pub(crate) fn nearest_inner() -> Self {
        let mut own = Self::own();
        for (hierarchy, dir) in &mut own.dirs {
            let lists = |file| !read(dir.join(file)).trim().is_empty();
            if hierarchy.is_unified() && *dir != hierarchy.mount && lists("cgroup.controllers") {
                dir.pop();
            }
        }
        own
    }

    /// The child of this name, which exists already.
    pub(crate) fn existing(&self, name: &str) -> Self {
        let dirs = self.dirs.iter().map(|(hierarchy, dir)| (hierarchy.clone(), dir.join(name)));
        Self { dirs: dirs.collect(), made: false }
    }

    /// A new one below this one. On v2 this one can then hold no process.
    pub fn child(&self, name: &str) -> Self {
        self.pass_controllers_down();
        self.make(name)
    }

    pub(crate) fn make(&self, name: &str) -> Self {
        let mut child = self.existing(name);
        child.made = true;
        for (hierarchy, dir) in &child.dirs {
            fs::create_dir(dir).unwrap_or_else(|error| panic!("cannot make {}: {error}", dir.display()));
            if hierarchy.names.split(',').any(|name| name == "cpuset") {
                for file in ["cpuset.cpus", "cpuset.mems"] {
                    write(dir.join(file), read(dir.with_file_name(file)));
                }
            }
        }
        child
    }

    pub(crate) fn pass_controllers_down(&self) {
        for (_, dir) in self.dirs.iter().filter(|(hierarchy, _)| hierarchy.is_unified()) {
            let all: String =
                read(dir.join("cgroup.controllers")).split_whitespace().flat_map(|name| [" +", name]).collect();
            write(dir.join("cgroup.subtree_control"), all);
        }
    }

    fn find(&self, controller: &str) -> Option<&(Hierarchy, PathBuf)> {
        let v1_name = if controller == "io" { "blkio" } else { controller };
        self.dirs.iter().find(|(hierarchy, dir)| match hierarchy.is_unified() {
            true => read(dir.join("cgroup.controllers")).split_whitespace().any(|name| name == controller),
            false => hierarchy.names.split(',').any(|name| name == v1_name),
        })
    }

    /// Its directory in the hierarchy of this controller: on v2, the only one.
    pub fn dir(&self, controller: &str) -> &Path {
        let unified = || self.dirs.iter().find(|(hierarchy, _)| hierarchy.is_unified());
        &self.find(controller).or_else(unified).unwrap_or_else(|| panic!("there is no {controller} controller")).1
    }

    /// Its directory in each hierarchy.
    pub fn dirs(&self) -> impl Iterator<Item = &Path> {
        self.dirs.iter().map(|(_, dir)| dir.as_path())
    }

    /// Limits its memory, swap included.
    pub fn with_memory(self, bytes: u64) -> Self {
        let (dir, bytes) = (self.dir("memory"), bytes.to_string());
        let (memory, swap, swap_limit) = match is_v2() {
            true => ("memory.max", "memory.swap.max", "0"),
            false => ("memory.limit_in_bytes", "memory.memsw.limit_in_bytes", bytes.as_str()),
        };
        // Before Linux 5.11, a limit on v1 does not reach the children without this.
        if !is_v2() {
            write(dir.join("memory.use_hierarchy"), "1");
        }
        write(dir.join(memory), &bytes);
        if dir.join(swap).exists() {
            write(dir.join(swap), swap_limit);
        }
        self
    }

    /// Limits its processes and threads.
    pub fn with_pids(self, most: u32) -> Self {
        write(self.dir("pids").join("pids.max"), most.to_string());
        self
    }

    /// Limits its CPU time per second.
    pub fn with_cpus(self, cpus: f64) -> Self {
        let file = if is_v2() { "cpu.max" } else { "cpu.cfs_quota_us" };
        write(self.dir("cpu").join(file), format!("{:.0}", cpus * 100_000.0));
        self
    }

    /// Moves this process into it.
    pub fn enter(&self) {
        self.dirs().for_each(|dir| write(dir.join("cgroup.procs"), "0"));
    }

    /// Shell commands, ending in `&&`, by which a shell moves itself into it.
    pub fn entrance(&self) -> String {
        self.dirs().map(|dir| format!("echo 0 >{}/cgroup.procs && ", dir.display())).collect()
    }

    /// Every cgroup below it, children before their parents.
    pub fn descendants(&self) -> Vec<PathBuf> {
        fn walk(dir: &Path, found: &mut Vec<PathBuf>) {
            for entry in fs::read_dir(dir).into_iter().flatten().flatten() {
                if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                    walk(&entry.path(), found);
                    found.push(entry.path());
                }
            }
        }
        let mut found = Vec::new();
        self.dirs().for_each(|dir| walk(dir, &mut found));
        found
    }

    /// Thaws all below it, since a task that v1 has frozen cannot die.
    pub(crate) fn thaw(&self) {
        for state in self.descendants().iter().map(|dir| dir.join("freezer.state")).filter(|state| state.exists()) {
            let _gone_meanwhile = fs::write(state, "THAWED");
        }
    }

    /// Removes all that can be removed below it.
    pub(crate) fn clear(&self) {
        remove(self.descendants());
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        if self.made && !std::thread::panicking() {
            remove(self.dirs().map(Path::to_owned).collect());
        }
    }
}

/// What stays is for the check of leaks to report.
fn remove(mut dirs: Vec<PathBuf>) {
    let start = Instant::now();
    loop {
        dirs.retain(|dir| fs::remove_dir(dir).is_err() && dir.exists());
        if dirs.is_empty() || start.elapsed() > PATIENCE / 4 {
            return;
        }
        std::thread::sleep(Duration::from_millis(5));
    }
}
