//! File transfer and containers, as the steward's inputs, outputs and image.

use std::path::{Component, Path, PathBuf};

use jobcell_core::{
    JobSpec, Text, Volume,
    surroundings::{Fetch, Output, Pull, Url},
};

use super::{
    Fault, INSIDE, Remote, Site, Start, UNSENT, fault, logs, path,
    urls::{Plugins, local},
};
use crate::{classad::Ad, universe, words};

/// The attribute that names a job's image, and the name.
pub(super) fn image(ad: &Ad) -> Option<(&'static str, String)> {
    ["DockerImage", "ContainerImage", "SingularityImage"].into_iter().find_map(|name| Some((name, ad.given(name)?)))
}

/// Whether a job runs in a scratch. With `IF_NEEDED` it does if it names files to transfer.
pub fn transfers(ad: &Ad) -> bool {
    let names_files = || {
        ["TransferInput", "TransferOutput", "TransferOutputRemaps", "OutputDirectory", "OutputDestination"]
            .iter()
            .any(|it| ad.get(it).is_some())
    };
    match ad.text("ShouldTransferFiles").as_deref() {
        _ if image(ad).is_some() => true,
        _ if universe::is_local(ad.int("JobUniverse")) => false,
        Some("NO") => false,
        choice => choice == Some("YES") || names_files(),
    }
}

/// The files and URLs of `transfer_input_files`.
pub fn inputs(ad: &Ad) -> Vec<String> {
    words::files(&ad.text("TransferInput").unwrap_or_default()).map(Into::into).collect()
}

/// The pairs of `name = new name; ...`, in which a backslash takes the meaning from `=` and `;`.
pub(super) fn pairs(ad: &Ad, attribute: &str) -> Vec<(String, String)> {
    let text = ad.text(attribute).unwrap_or_default().replace("\\=", "\x01").replace("\\;", "\x02");
    let plain = |text: &str| text.trim().replace('\x01', "=").replace('\x02', ";");
    let pairs =
        text.split(';').filter(|pair| !pair.trim().is_empty()).map(|pair| pair.split_once('=').unwrap_or((pair, "")));
    pairs.map(|(from, to)| (plain(from), plain(to))).collect()
}

pub(super) fn remap(ad: &Ad, attribute: &str, name: &str) -> Option<String> {
    remapped(&pairs(ad, attribute), name)
}

/// A name's new name, which is also given by that of a directory above it.
fn remapped(remaps: &[(String, String)], name: &str) -> Option<String> {
    let fitting = remaps.iter().filter_map(|(from, to)| Some((to, Path::new(name).strip_prefix(from).ok()?)));
    let (to, rest) = fitting.min_by_key(|(_, rest)| rest.as_os_str().len())?;
    Some(if rest.as_os_str().is_empty() { to.clone() } else { Path::new(to).join(rest).to_string_lossy().into() })
}

/// The name that a file has after its transfer. It is empty for `directory/`, of which only the contents move.
fn arrival<'a>(ad: &Ad, name: &'a str) -> &'a str {
    let stays_inside =
        Path::new(name).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
    match Url::split(name) {
        None if stays_inside && ad.holds("PreserveRelativePaths") => name.trim_start_matches("./"),
        url => url
            .map_or(name, |url| if url.path.is_empty() { url.host } else { url.path })
            .rsplit('/')
            .next()
            .unwrap_or_default(),
    }
}

fn remaps(ad: &Ad, attribute: &str) -> Result<Vec<(String, String)>, Fault> {
    let remaps = pairs(ad, attribute);
    match remaps.iter().find(|(from, to)| from.is_empty() || to.is_empty()) {
        Some((from, _)) => Err(fault(attribute)(format!("`{from}` is not given a path: write \"name = path; ...\""))),
        None => Ok(remaps),
    }
}

/// The transfers of one node.
struct Node<'a> {
    ad: &'a Ad,
    /// `None` outside the parallel universe.
    number: Option<u32>,
    plugins: &'a Plugins,
    start: &'a mut Start,
    spec: &'a mut JobSpec,
}

impl Node<'_> {
    fn numbered(&self, name: &str) -> String {
        name.replace(universe::NODE, &self.number.unwrap_or(0).to_string())
    }

    fn place(&self, name: &str) -> String {
        self.number.map_or(name.into(), |node| format!("{node}/{name}"))
    }

    fn fetch(&mut self, source: &str, to: &str, executable: bool) {
        let from = match Url::split(source) {
            Some(_) => PathBuf::from(source),
            None if source.ends_with('/') => path(self.ad, &format!("{source}.")),
            None => path(self.ad, source),
        };
        let mut input = Fetch::new(Text::new(from));
        input.to = Some(Text::new(self.place(to))).filter(|to| !to.is_empty());
        (input.unpack, input.executable) = (Some(false), executable);
        self.spec.fetch.push(input);
    }

    /// `program` is the executable and its name in the scratch, if it is transferred.
    fn inputs(
        &mut self,
        sources: &[String],
        remaps: &[(String, String)],
        program: Option<[&str; 2]>,
        machine: &Ad,
    ) -> Result<(), Fault> {
        for source in sources {
            let source = self.numbered(source);
            let name = arrival(self.ad, &source);
            let name = remapped(remaps, name).unwrap_or_else(|| name.into());
            if Url::split(&name).is_some()
                || Path::new(&name).components().any(|part| matches!(part, Component::RootDir | Component::ParentDir))
            {
                return Err(fault("TransferInputRemaps")(format!(
                    "`{name}` is outside the scratch: write a relative path"
                )));
            }
            match self.plugins.input(&source, &name, machine)? {
                Some(remote) => self.start.remotes.inputs.push(remote),
                None if program.is_some_and(|[_, own_name]| name == own_name) => {}
                None if self.plugins.paths().contains(&*source) => {}
                None => self.fetch(&source, &name, false),
            }
        }
        for plugin in self.plugins.paths() {
            self.fetch(plugin, plugin.rsplit('/').next().unwrap_or_default(), true);
        }
        if let Some([source, name]) = program {
            self.fetch(&self.numbered(source), &self.numbered(name), true);
        }
        Ok(())
    }

    /// Sends `name` to `to`, which is taken from `home` unless it is an absolute path or a URL.
    fn output(&mut self, name: &str, to: &str, home: &Home) -> Result<(), Fault> {
        let (name, to) = (self.numbered(name), self.numbered(local(to)));
        if logs(self.ad).any(|log| home.path.join(&to) == Path::new(&log)) && home.remote.is_none() {
            return Err(fault("UserLog")(format!("the output {name} would replace the event log: rename one")));
        }
        let output = Output::new(self.place(&name), Some(Text::new(home.path.join(&to))));
        let output = output.map_err(fault("TransferOutput"))?;
        match (self.plugins.output("TransferOutputRemaps", &name, &to)?, &home.remote) {
            (Some(remote), _) => self.start.remotes.outputs.push(remote),
            (None, Some(home)) if !to.starts_with('/') => {
                self.start.remotes.outputs.push(Remote { name, ..home.below(&to) })
            }
            (None, _) => self.spec.output.push(output),
        }
        Ok(())
    }

    fn outputs(&mut self, names: Option<&str>, remaps: &[(String, String)], home: &Home) -> Result<(), Fault> {
        let Some(names) = names else {
            let directory = self.number.map_or(".".into(), |node| node.to_string());
            let to = if home.remote.is_some() { &home.unsent } else { &home.path };
            self.spec.delivery.new_files.push(Output::new(directory, Some(Text::new(to))).map_err(fault("Iwd"))?);
            self.start.remotes.rest = home.remote.clone();
            remaps.iter().try_for_each(|(from, to)| self.output(from, to, home))?;
            // No file of the job's takes the place of its event log. A remap comes first.
            for log in logs(self.ad).filter(|log| home.remote.is_none() && Path::new(log).parent() == Some(&home.path))
            {
                let name = log.rsplit('/').next().unwrap_or_default();
                self.output(name, &format!("{name}.output"), home)?;
            }
            for Remote { name, .. } in &self.start.remotes.outputs {
                let kept = Output::new(name, Some(Text::new(home.unsent.join(name))));
                self.spec.output.push(kept.map_err(fault("TransferOutputRemaps"))?);
            }
            return Ok(());
        };
        self.start.remotes.are_required = true;
        for name in words::files(names) {
            let arrives = arrival(self.ad, name);
            let to = remapped(remaps, arrives).or_else(|| remapped(remaps, name));
            let to = to.as_deref().unwrap_or(if arrives.is_empty() { "." } else { arrives });
            // Of several nodes' files with one name, the first node's comes back.
            if self.number.unwrap_or(0) == 0 || name.contains(universe::NODE) || to.contains(universe::NODE) {
                self.output(name.trim_end_matches('/'), to, home)?;
            }
        }
        Ok(())
    }
}

/// Where outputs go: to the URL if there is one.
struct Home {
    path: PathBuf,
    remote: Option<Remote>,
    /// Gets what was meant for a URL, and is still in the scratch when the job has ended.
    unsent: PathBuf,
}

/// Puts a job's inputs and outputs into its spec, and gives the name of its program in the scratch.
pub(super) fn arrange(
    ad: &Ad,
    program: &str,
    site: Site,
    start: &mut Start,
    spec: &mut JobSpec,
) -> Result<String, Fault> {
    let (input_remaps, output_remaps) = (remaps(ad, "TransferInputRemaps")?, remaps(ad, "TransferOutputRemaps")?);
    let (plugins, nodes) = (&Plugins::of(ad)?, start.nodes);
    let own_name = program.rsplit('/').next().unwrap_or_default();
    let moved = Some([program, own_name]).filter(|_| !ad.denies("TransferExecutable") && !program.is_empty());
    let stdin =
        start.streams[0].as_ref().and(ad.given("In")).filter(|_| !ad.denies("TransferIn") && !ad.holds("StreamIn"));
    let (mut sources, outputs) = (inputs(ad), ad.text("TransferOutput"));
    sources.extend(stdin.filter(|stdin| !sources.contains(stdin)));
    if (sources.len() + outputs.as_ref().map_or(0, |it| it.len() / 8))
        * (nodes.unwrap_or(1) as usize + input_remaps.len() + output_remaps.len() + plugins.count())
        > 10_000_000
    {
        return Err(fault("TransferInput")("there are too many files: put them into a directory"));
    }
    let destination = ad.given("OutputDestination").or_else(|| ad.given("OutputDirectory")).unwrap_or_default();
    let remote = plugins.output("OutputDestination", "", local(&destination))?;
    let home = Home {
        path: path(ad, if remote.is_some() { "" } else { local(&destination) }),
        remote,
        unsent: site.spool.join(UNSENT),
    };

    for number in 0..nodes.unwrap_or(1) {
        let mut node = Node { ad, number: nodes.map(|_| number), plugins, start, spec };
        node.inputs(&sources, &input_remaps, moved, site.machine)?;
        node.outputs(outputs.as_deref(), &output_remaps, &home)?;
        let remotes = &start.remotes;
        if nodes.is_some() && (remotes.inputs.len() + remotes.outputs.len() > 0 || remotes.rest.is_some()) {
            return Err(fault("JobUniverse")("a parallel job has no plugins and sends to no URL: use paths"));
        }
    }
    spec.scratch = true;
    match ad.text("WhenToTransferOutput").as_deref() {
        Some("ON_EXIT_OR_EVICT") => start.saves_when_stopped = true,
        Some("ON_SUCCESS") => spec.delivery.only_with_code = Some(ad.int("JobSuccessExitCode").unwrap_or(0) as u8),
        _ => spec.delivery.unless_canceled = true,
    }
    start.remotes.only_with_code = spec.delivery.only_with_code;
    if let Some(names) =
        ad.text("TransferCheckpoint").or(outputs).filter(|_| start.checkpoint.is_some() || start.saves_when_stopped)
    {
        let inside = |name| Output::new(name, None).map(|it| it.path().into()).map_err(fault("TransferCheckpoint"));
        start.saved = Some(words::files(&names).map(inside).collect::<Result<_, _>>()?);
    }
    Ok(match program {
        _ if moved.is_some() => format!("./{own_name}"),
        _ if image(ad).is_some() => program.into(),
        _ => path(ad, program).to_string_lossy().into(),
    })
}

/// Puts a job's image into its spec, with what it needs of the host. Gives the name of `jobcell` in the job.
pub(super) fn contain(ad: &Ad, site: Site, start: &mut Start, spec: &mut JobSpec) -> Result<PathBuf, Fault> {
    let Some((attribute, name)) = image(ad) else { return Ok(site.program.into()) };
    if start.nodes.is_some() {
        return Err(fault(attribute)("a parallel job cannot run in a container: remove one of the two"));
    }
    let name = local(&name).to_owned();
    let is_named = attribute == "DockerImage" || name.starts_with("docker://");
    let file = path(ad, &name).to_string_lossy().into_owned();
    if !is_named && (name.ends_with(".sif") || name.contains("://") || name.starts_with("/cvmfs/")) {
        return Err(fault(attribute)(
            "Apptainer's images are not supported: name docker://IMAGE, an OCI layout or a saved tar",
        ));
    }
    spec.image = Some(if is_named { name } else { file }.parse().map_err(fault(attribute))?);
    // Only Docker keeps an image's entrypoint before an executable.
    let is_replaced = attribute != "DockerImage" || ad.holds("DockerOverrideEntrypoint");
    spec.entrypoint = (is_replaced && ad.given("Cmd").is_some()).then(Text::default);
    if ad.text("DockerPullPolicy").as_deref() == Some("ALWAYS") {
        spec.pull = Pull::Always;
    }
    if ad.text("DockerNetworkType").as_deref() == Some("NONE") {
        spec.network = Some("none".parse().map_err(fault("DockerNetworkType"))?);
    }
    let inside = Path::new(INSIDE);
    spec.volume.push(Volume::bind(site.directory, inside));
    spec.volume.push(Volume { read_only: true, ..Volume::bind(site.program, inside.join("jobcell")) });
    for (number, stream) in start.streams.iter_mut().enumerate().filter_map(|(at, it)| Some((at, it.as_mut()?))) {
        let outside = std::mem::replace(stream, format!("{INSIDE}/{number}"));
        spec.volume.push(Volume { read_only: number == 0, ..Volume::bind(outside, &*stream) });
    }
    if let Some([spool, _]) = &mut start.spool {
        *spool = Text::new(format!("{INSIDE}-spool"));
        spec.volume.push(Volume::bind(site.spool, &*spool));
    }
    start.directory = Text::new(inside);
    Ok(inside.join("jobcell"))
}
