//! A task's resources as a job's limits.

use jobcell::{CpuSet, JobSpec, Size};

use super::{
    proto::{NO_LIMIT, Resources},
    translate::require,
};

/// The MHz of `resources.cpu` that have the usual weight of 100, as 1024 shares have on cgroup v1.
const USUAL_SHARES: i64 = 1024;

/// A task's options can only narrow its resources. Nomad counts no swap, so that comes out of its memory.
pub fn limit(spec: &mut JobSpec, resources: &Resources) -> Result<(), String> {
    let Some(given) = &resources.linux else { return Ok(()) };
    let has_limit = resources.allocated.as_ref().is_none_or(|it| it.memory.max_megabytes != NO_LIMIT);
    if let (Ok(bytes @ 1..), true) = (u64::try_from(given.memory_limit_bytes), has_limit) {
        require(
            spec.memory.is_none_or(|it| it.bytes() <= bytes),
            "`memory` is above the task's: raise it in `resources`",
        )?;
        let left = bytes.saturating_sub(spec.swap.unwrap_or_default().bytes());
        require(
            (1..=left).contains(&spec.memory.get_or_insert(Size::from_bytes(left)).bytes()),
            "`memory` and `swap` together are above the task's memory: raise that in `resources`",
        )?;
    }
    let weight = (given.cpu_shares.saturating_mul(100) / USUAL_SHARES).clamp(1, 10_000) as u32;
    require(
        *spec.cpu_weight.get_or_insert(weight) <= weight,
        &format!("`cpu_weight` is above the {weight} of the task's CPU: raise that in `resources`"),
    )?;
    if !given.cpuset.is_empty() {
        let cores = given.cpuset.parse::<CpuSet>().map_err(|why| why.to_string())?;
        let chosen = spec.cpuset.get_or_insert_with(|| cores.clone());
        require(chosen.is_subset(&cores), "`cpuset` has CPUs that are not the task's `cores`: leave it out")?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use prost::Message;

    use super::{super::proto::LinuxResources, *};

    #[test]
    fn memory_and_swap_stay_within_the_tasks_unless_it_has_no_limit() {
        let limited = Resources {
            linux: Some(LinuxResources { memory_limit_bytes: 64 << 20, ..Default::default() }),
            allocated: None,
        };
        let memory = |given: &Resources, memory: Option<u64>, swap: Option<u64>| {
            let mut spec = JobSpec::default();
            (spec.memory, spec.swap) = (memory.map(Size::mib), swap.map(Size::mib));
            limit(&mut spec, given).ok().map(|()| spec.memory.map(|it| it.bytes() >> 20))
        };
        assert_eq!(memory(&limited, None, None), Some(Some(64)));
        assert_eq!(memory(&limited, None, Some(16)), Some(Some(48)));
        assert_eq!(memory(&limited, Some(32), Some(32)), Some(Some(32)));
        assert_eq!([memory(&limited, Some(32), Some(33)), memory(&limited, None, Some(64))], [None, None]);

        // `allocated_resources { memory { memory_max_mb: -1 } }`, as Nomad 2 sends it.
        let mut unlimited = limited;
        unlimited.merge(&b"\x0a\x0d\x12\x0b\x18\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01"[..]).unwrap();
        assert_eq!([memory(&unlimited, None, None), memory(&unlimited, Some(99), None)], [Some(None), Some(Some(99))]);
    }
}
