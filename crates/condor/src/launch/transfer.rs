//! File transfer and containers, as the steward's inputs, outputs and image.

use std::path::{Component, Path, PathBuf};

use jobcell_core::{
    JobSpec, Text, Volume,
    surroundings::{Fetch, Output, Pull, Url},
};

use super::{Fault, INSIDE, Site, Start, fault, path};
use crate::{classad::Ad, universe, words};

/// The attribute that names a job's image, and the name.
pub(super) fn image(ad: &Ad) -> Option<(&'static str, String)> {
    ["DockerImage", "ContainerImage", "SingularityImage"].into_iter().find_map(|name| Some((name, ad.given(name)?)))
}

/// Whether a job runs in a scratch. With `IF_NEEDED` it does if it names files to transfer.
pub fn transfers(ad: &Ad) -> bool {
    let names_files = || {
        ["TransferInput", "TransferOutput", "TransferOutputRemaps", "OutputDirectory"]
            .iter()
            .any(|it| ad.get(it).is_some())
    };
    match ad.text("ShouldTransferFiles").as_deref() {
        _ if image(ad).is_some() => true,
        _ if ad.int("JobUniverse") == Some(universe::LOCAL) => false,
        Some("NO") => false,
        choice => choice == Some("YES") || names_files(),
    }
}

/// The files and URLs of `transfer_input_files`.
pub fn inputs(ad: &Ad) -> Vec<String> {
    words::files(&ad.text("TransferInput").unwrap_or_default()).map(Into::into).collect()
}

/// The pairs of `name = new name; ...`, in which a backslash takes the meaning from `=` and `;`.
fn remaps(ad: &Ad, attribute: &str) -> Vec<(String, String)> {
    let text = ad.text(attribute).unwrap_or_default().replace("\\=", "\x01").replace("\\;", "\x02");
    let plain = |text: &str| text.trim().replace('\x01', "=").replace('\x02', ";");
    let pairs =
        text.split(';').filter(|pair| !pair.trim().is_empty()).map(|pair| pair.split_once('=').unwrap_or((pair, "")));
    pairs.map(|(from, to)| (plain(from), plain(to))).collect()
}

pub(super) fn remap(ad: &Ad, attribute: &str, name: &str) -> Option<String> {
    remapped(&remaps(ad, attribute), name)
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
        url => url.map_or(name, |url| url.path).rsplit('/').next().unwrap_or_default(),
    }
}

/// Puts a job's inputs and outputs into its spec, and gives the name of its program in the scratch.
pub(super) fn arrange(ad: &Ad, program: &str, nodes: Option<u32>, spec: &mut JobSpec) -> Result<String, Fault> {
    let [input_remaps, output_remaps] = ["TransferInputRemaps", "TransferOutputRemaps"].map(|name| {
        let remaps = remaps(ad, name);
        match remaps.iter().find(|(from, to)| from.is_empty() || to.is_empty() || Url::split(to).is_some()) {
            Some((from, _)) => {
                Err(fault(name)(format!("`{from}` is not given a path: write \"name = path; ...\", with no URL")))
            }
            None => Ok(remaps),
        }
    });
    let (input_remaps, output_remaps) = (input_remaps?, output_remaps?);
    let moves_program = !ad.denies("TransferExecutable");
    let stdin = ad.given("In").filter(|name| name != "/dev/null" && !ad.denies("TransferIn") && !ad.holds("StreamIn"));
    let own_name = program.rsplit('/').next().unwrap_or_default();
    let (sources, outputs) = (inputs(ad), ad.text("TransferOutput"));
    if (sources.len() + outputs.as_ref().map_or(0, |it| it.len() / 8))
        * (nodes.unwrap_or(1) as usize + input_remaps.len() + output_remaps.len())
        > 10_000_000
    {
        return Err(fault("TransferInput")("there are too many files: put them into a directory"));
    }
    let home = path(ad, &ad.text("OutputDirectory").unwrap_or_default());

    for node in 0..nodes.unwrap_or(1) {
        let numbered = |name: &str| name.replace(universe::NODE, &node.to_string());
        let place = |name: &str| if nodes.is_some() { format!("{node}/{name}") } else { name.into() };
        let mut fetch = |source: &str, to: &str, executable| {
            let from = match Url::split(source) {
                Some(_) => PathBuf::from(source),
                None if source.ends_with('/') => path(ad, &format!("{source}.")),
                None => path(ad, source),
            };
            let mut input = Fetch::new(Text::new(from));
            (input.to, input.unpack, input.executable) =
                (Some(Text::new(place(to))).filter(|to| !to.is_empty()), Some(false), executable);
            spec.fetch.push(input);
        };
        for source in
            sources.iter().chain(stdin.iter().filter(|stdin| !sources.contains(stdin))).map(|source| numbered(source))
        {
            let name = arrival(ad, &source);
            let name = remapped(&input_remaps, name).unwrap_or_else(|| name.into());
            if Path::new(&name).components().any(|part| matches!(part, Component::RootDir | Component::ParentDir)) {
                return Err(fault("TransferInputRemaps")(format!(
                    "`{name}` is outside the scratch: write a relative path"
                )));
            }
            if !(moves_program && name == own_name) {
                fetch(&source, &name, false);
            }
        }
        if moves_program {
            fetch(&numbered(program), &numbered(own_name), true);
        }

        let output = |name: &str, to: &str| {
            Output::new(place(&numbered(name)), Some(Text::new(home.join(numbered(to)))))
                .map_err(fault("TransferOutput"))
        };
        match &outputs {
            None => {
                spec.delivery.new_files.push(
                    Output::new(nodes.map_or(".".into(), |_| node.to_string()), Some(Text::new(&home)))
                        .map_err(fault("Iwd"))?,
                );
                output_remaps.iter().try_for_each(|(from, to)| output(from, to).map(|it| spec.output.push(it)))?;
            }
            Some(names) => {
                for name in words::files(names) {
                    let arrives = arrival(ad, name);
                    let to = remapped(&output_remaps, arrives).or_else(|| remapped(&output_remaps, name));
                    // Of several nodes' files with one name, the first node's comes back.
                    if node == 0
                        || name.contains(universe::NODE)
                        || to.as_ref().is_some_and(|to| to.contains(universe::NODE))
                    {
                        spec.output.push(output(
                            name.trim_end_matches('/'),
                            to.as_deref().unwrap_or(if arrives.is_empty() { "." } else { arrives }),
                        )?);
                    }
                }
            }
        }
    }
    spec.scratch = true;
    match ad.text("WhenToTransferOutput").as_deref() {
        Some("ON_EXIT_OR_EVICT") => {}
        Some("ON_SUCCESS") => spec.delivery.only_with_code = Some(ad.int("JobSuccessExitCode").unwrap_or(0) as u8),
        _ => spec.delivery.unless_canceled = true,
    }
    Ok(match program {
        _ if moves_program => format!("./{own_name}"),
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
    let is_named = attribute == "DockerImage" || name.starts_with("docker://");
    let local = path(ad, &name).to_string_lossy().into_owned();
    if !is_named && (name.ends_with(".sif") || name.contains("://") || name.starts_with("/cvmfs/")) {
        return Err(fault(attribute)(
            "Apptainer's images are not supported: name docker://IMAGE, an OCI layout or a saved tar",
        ));
    }
    spec.image = Some(if is_named { name } else { local }.parse().map_err(fault(attribute))?);
    // Only Docker keeps an image's entrypoint.
    spec.entrypoint = (attribute != "DockerImage" || ad.holds("DockerOverrideEntrypoint")).then(Text::default);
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
    start.directory = Text::new(inside);
    Ok(inside.join("jobcell"))
}
