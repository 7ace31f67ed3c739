//! A task's resources and limits, as Mesos's isolators applied them with a CPU quota turned on.

use jobcell_core::{Cpus, JobSpec, Size, Text};
use serde_json::{Value, json};

use crate::{Refusal, Result, message::Message};

const LEAST_MEMORY: Size = Size::mib(32);
const WEIGHT_PER_CPU: f64 = 100.0;

#[derive(Debug, Default)]
struct Resources {
    cpus: Option<f64>,
    /// In MiB, as is `disk`.
    mem: Option<f64>,
    disk: Option<f64>,
    gpus: Option<f64>,
    ports: Vec<(u16, u16)>,
}

impl Resources {
    fn add(&mut self, name: &str, amount: f64) -> Result<(), &'static str> {
        let total = match name {
            "cpus" => &mut self.cpus,
            "mem" => &mut self.mem,
            "disk" => &mut self.disk,
            "gpus" => &mut self.gpus,
            "ports" => return Err("takes ranges, such as [31000-32000]"),
            _ => return Err("is a resource that cannot be honoured: only cpus, mem, disk, gpus and ports can"),
        };
        if !amount.is_finite() || amount < 0.0 {
            return Err("is not a number of at least 0");
        }
        // Mesos counts in thousandths, and takes an amount of zero for none.
        *total = Some(((total.unwrap_or(0.0) + amount) * 1000.0).round() / 1000.0).filter(|total| *total > 0.0);
        Ok(())
    }

    /// `NAME[(ROLE)]:VALUE;...`, also with `=` in place of the colon; or the JSON of a list.
    fn parse(text: &str) -> Result<Self> {
        let mut resources = Self::default();
        if let Ok(list @ Value::Array(_)) = serde_json::from_str(text) {
            let mut holder = Message::new(String::new(), json!({"resources": list}))?;
            return holder.each("resources", |resource| resources.read(resource)).map(|_| resources);
        }
        for part in text.split([';', '\n']).map(str::trim).filter(|part| !part.is_empty()) {
            let refuse = |why| Refusal(format!("resources: '{}' {why}", part.escape_debug()));
            let (name, value) =
                part.split_once([':', '=']).ok_or_else(|| refuse("has no amount: write one as in cpus:2"))?;
            let name = name.split('(').next().unwrap_or_default().trim().to_ascii_lowercase();
            let Some(ranges) = value.trim().strip_prefix('[').filter(|_| name == "ports") else {
                resources.add(&name, value.trim().parse().unwrap_or(f64::NAN)).map_err(refuse)?;
                continue;
            };
            for range in ranges.trim_end_matches(']').split(',').filter(|range| !range.trim().is_empty()) {
                let (first, last) = range.split_once('-').unwrap_or((range, range));
                let range = first.trim().parse().ok().zip(last.trim().parse().ok()).filter(is_range);
                resources.ports.push(range.ok_or_else(|| refuse("has a range that is not one such as 31000-32000"))?);
            }
        }
        Ok(resources)
    }

    fn read(&mut self, resource: &mut Message) -> Result<()> {
        resource.ignore(&["type", "role", "allocation_info", "reservation", "reservations"]);
        let name = resource.required("name")?;
        let range = |range: &mut Message| {
            let ends = range.whole("begin")?.zip(range.whole("end")?).filter(is_range);
            ends.ok_or_else(|| range.refuse("begin", "and end are not a range of ports"))
        };
        if name == "ports" && resource.has("ranges") {
            self.ports.extend(resource.inner("ranges", |ranges| ranges.each("range", range))?.into_iter().flatten());
            return Ok(());
        }
        let amount = resource.inner("scalar", |scalar| scalar.number("value"))?.flatten().unwrap_or(f64::NAN);
        self.add(&name, amount).map_err(|why| resource.refuse("name", format_args!("'{}' {why}", name.escape_debug())))
    }
}

fn is_range((first, last): &(u16, u16)) -> bool {
    (1..=*last).contains(first)
}

fn mebibytes(amount: f64) -> Size {
    Size::from_bytes((amount as u64).saturating_mul(1 << 20))
}

/// `text` takes the place of the task's own resources, which may be such a string too.
pub fn apply(task: &mut Message, text: Option<&str>, spec: &mut JobSpec) -> Result<()> {
    let mut resources = Resources::default();
    let own = if task.is_text("resources") { task.text("resources")? } else { None };
    match text.or(own.as_deref()) {
        Some(text) => (resources, _) = (Resources::parse(text)?, task.take("resources")),
        None => _ = task.each("resources", |resource| resources.read(resource))?,
    }
    let Resources { cpus, mem, disk, gpus, ports } = resources;
    let limit = |limits: &mut Message, name, request: Option<f64>| {
        let limit = limits.inner(name, |scalar| scalar.number("value"))?.flatten();
        let is_below = limit.is_some() && limit < request;
        if is_below { Err(limits.refuse(name, "is less than the task's resources: raise it")) } else { Ok(limit) }
    };
    let limits = task.inner("limits", |limits| Ok((limit(limits, "cpus", cpus)?, limit(limits, "mem", mem)?)))?;
    let (most_cpus, most_mem) = limits.unwrap_or_default();

    spec.cpu_weight = cpus.map(|cpus| ((cpus * WEIGHT_PER_CPU + 1e-6) as u32).clamp(1, 10_000));
    let quota = most_cpus.or(cpus).filter(|it| it.is_finite()).map(|cpus| Cpus::try_from(cpus.max(0.01)));
    spec.cpus = quota.transpose().map_err(|why| task.refuse("resources", format_args!("has too many cpus: {why}")))?;
    spec.memory = most_mem.or(mem).filter(|it| it.is_finite()).map(|mem| mebibytes(mem).max(LEAST_MEMORY));
    spec.disk = disk.map(|disk| mebibytes(disk.ceil()));
    if gpus.is_some_and(|gpus| gpus.fract() != 0.0) {
        return Err(task.refuse("resources", "has part of a GPU: give a whole number"));
    }
    spec.gpus = gpus.map(|gpus| gpus as u32);

    // As in Mesos, nothing keeps a task to its ports, or others from them.
    let ranges: Vec<_> = ports.iter().map(|(first, last)| format!("{first}-{last}")).collect();
    if !ranges.is_empty() {
        spec.env.insert(Text::new("JOBCELL_PORT_RANGES"), Text::new(ranges.join(",")));
    }
    Ok(())
}
