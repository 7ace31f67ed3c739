//! What a job asks of the machine, and whether the machine can ever give it.

use jobcell_core::Size;

use super::{Fault, fault};
use crate::{
    classad::{Ad, Dialect, Expr, Scope, Value},
    machine::{GPU_PREFIX, GPU_VARIABLE},
    universe, words,
};

/// HTCondor rounds a request up to this many mebibytes, and jobs have come to rely on it.
const MEMORY_STEP: i64 = 128;
const MOST_NODES: i64 = 1024;
/// Attributes that would change what a job does, and that nothing here honours.
const UNSUPPORTED: [&str; 5] =
    ["PreCmd", "PostCmd", "DeferralTime", "ConcurrencyLimits", "SuccessCheckpointExitBySignal"];

/// What a job may ask of its GPUs: each attribute, with the comparison that comes before its value.
const GPU_TESTS: [(&str, &str); 6] = [
    ("RequireGPUs", ""),
    ("GPUsMinCapability", "Capability >= "),
    ("GPUsMaxCapability", "Capability <= "),
    ("GPUsMinMemory", "GlobalMemoryMb >= "),
    ("GPUsMinRuntime", "DriverVersion >= "),
    ("CUDAVersion", "DriverVersion >= "),
];

fn check_gpus(ad: &Ad, machine: &Ad) -> Result<(), Fault> {
    let properties = machine.iter().filter_map(|(name, it)| Some((name.strip_prefix(GPU_PREFIX)?.into(), it.clone())));
    let gpu: Ad = properties.collect();
    for (name, comparison) in GPU_TESTS {
        let Some(asked) = ad.get(name) else { continue };
        let asked = if comparison.is_empty() { asked.clone() } else { ad.eval(asked).into() };
        let test = format!("{comparison}{}", asked.show(Dialect::Old));
        let value = Scope::new(&gpu, Some(ad)).eval(&Expr::parse(&test, Dialect::Old).map_err(fault(name))?);
        let why = match value.truth() {
            Some(true) => continue,
            Some(false) => "is false for this machine's GPUs, so the job would never run: ask for less".into(),
            None => format!("is not known of this machine's GPUs: remove it, or start the agent with {GPU_VARIABLE}"),
        };
        return Err(fault(name)(format!("`{test}` {why}")));
    }
    Ok(())
}

/// What is set aside for a job, with all its nodes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Needs {
    /// Thousandths of a CPU.
    pub millis: u64,
    /// Also its limit.
    pub memory: Option<Size>,
    /// Its place among its user's jobs.
    pub priority: i32,
    /// The GPUs that it has to itself.
    pub gpus: u32,
    pub(super) nodes: u32,
    pub(super) cpus_each: i64,
    disk_each: i64,
}

impl Needs {
    /// Evaluates a job's requests and requirements.
    pub fn of(ad: &Ad, machine: &Ad) -> Result<Self, Fault> {
        let scope = Scope::new(ad, Some(machine));
        if let Some(name) = UNSUPPORTED.into_iter().find(|name| ad.get(name).is_some() && !ad.denies(name)) {
            return Err(fault(name)("it is not supported: remove it"));
        }
        let universe = ad
            .int("JobUniverse")
            .filter(|it| [universe::VANILLA, universe::LOCAL, universe::SCHEDULER, universe::PARALLEL].contains(it));
        let universe = universe.ok_or("it is not supported").map_err(fault("JobUniverse"))?;
        let nodes = if universe == universe::PARALLEL { ad.int("MaxHosts") } else { Some(1) };
        let nodes = nodes
            .filter(|nodes| (1..=MOST_NODES).contains(nodes))
            .ok_or("give 1 to 1024")
            .map_err(fault("MaxHosts"))?;

        let request = |resource: &str, default: i64, unit: &str| {
            let name = format!("Request{resource}");
            let amount = match ad.get(&name).map(|expr| (scope.eval(expr), expr)) {
                None | Some((Value::Undefined, _)) if ad.get(&name).is_none_or(|it| it.literal().is_some()) => default,
                Some((value, _)) if let Some(amount) = value.real().filter(|amount| *amount >= 0.0) => {
                    amount.ceil() as i64
                }
                other => {
                    let shown = other
                        .map(|(value, expr)| format!("`{}` is {}", expr.show(Dialect::Old), value.show(Dialect::Old)));
                    return Err(fault(&name)(format!("{}: make it an amount", shown.unwrap_or_default())));
                }
            };
            let (asked, all) = (amount.saturating_mul(nodes), machine.int(resource).unwrap_or(0));
            let is_default = ad.get(&name).is_some_and(|expr| expr.literal().is_none()) && amount == default;
            if asked > all && resource != "Cpus" && !is_default {
                return Err(fault(&name)(format!(
                    "the job asks for {asked}{unit}, and this machine has {all}: ask for less"
                )));
            }
            Ok(amount)
        };
        let (cpus_each, memory) =
            (request("Cpus", 1, "")?.clamp(1, 1 << 20), request("Memory", MEMORY_STEP, " MiB")?.max(1));
        let (disk_each, gpus) = (request("Disk", 1 << 20, " KiB")?, request("GPUs", 0, "")?);
        for resource in words::files(&ad.text("CustomRequests").unwrap_or_default()) {
            request(resource, 0, &format!(" of {resource}"))?;
        }
        if gpus > 0 {
            check_gpus(ad, machine)?;
        }
        let clauses = ad.get("Requirements").map(|all| all.clauses()).unwrap_or_default();
        if ad.get("Requirements").is_some_and(|all| scope.eval(all).truth() != Some(true)) {
            let unmet =
                clauses.iter().take(1000).map(|it| (it, scope.eval(it))).find(|(_, value)| value.truth() != Some(true));
            let unmet = unmet.map(|(it, value)| format!("`{}` is {}", it.show(Dialect::Old), value.show(Dialect::Old)));
            let unmet = unmet.unwrap_or_else(|| "a clause fails".into());
            return Err(fault("Requirements")(format!(
                "{unmet} on this machine, so the job would never run: remove that clause"
            )));
        }
        let rounded = (memory + MEMORY_STEP - 1) / MEMORY_STEP * MEMORY_STEP * nodes;
        let memory = Size::from_bytes((rounded.min(machine.int("Memory").unwrap_or(0)).max(1) as u64) << 20);
        Ok(Self {
            millis: if universe::is_local(Some(universe)) { 10 } else { (cpus_each * nodes * 1000) as u64 },
            memory: Some(memory).filter(|_| !ad.holds("MemoryIsUnlimited")),
            priority: ad.int("JobPrio").unwrap_or(0).clamp(i32::MIN.into(), i32::MAX.into()) as i32,
            gpus: (gpus * nodes) as u32,
            nodes: nodes as u32,
            cpus_each,
            disk_each,
        })
    }

    /// The machine's ad as one node sees it.
    pub(super) fn slot(&self, machine: &Ad) -> Ad {
        let mut slot = machine.clone();
        slot.set("Cpus", self.cpus_each);
        slot.set("Disk", self.disk_each);
        slot.set("GPUs", self.gpus / self.nodes);
        self.memory.iter().for_each(|memory| slot.set("Memory", (memory.bytes() >> 20) as i64 / i64::from(self.nodes)));
        slot
    }
}
