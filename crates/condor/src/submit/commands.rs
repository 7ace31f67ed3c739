//! Every command: honoured, noted or refused. A name that is none of these is a macro.

use super::{
    Remark,
    macros::{Macro, Macros},
};

/// How a command's value is read.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Text,
    /// Text without the quotes around it.
    Unquoted,
    Flag,
    Integer,
    Expression,
    /// An expression, or a size in units of this many bytes.
    Size(u64),
    /// The same, several times.
    Sizes(u64),
    Files,
    Signal,
    /// One of these, with the other ways to write each after a space.
    Choice(&'static [&'static str]),
    /// Read by a rule of its own.
    Special,
}

use Kind::*;

const MIB: u64 = 1 << 20;

/// Each command's names, and the attribute that it sets.
pub const HONOURED: &[(&str, &str, Kind)] = &[
    ("universe jobuniverse", "JobUniverse", Special),
    ("initialdir initial_dir iwd job_iwd", "Iwd", Special),
    ("executable cmd", "Cmd", Special),
    ("arguments args", "Arguments", Special),
    ("shell", "Cmd", Special),
    ("getenv get_env", "Environment", Special),
    ("environment env", "Environment", Special),
    ("input stdin", "In", Text),
    ("output stdout", "Out", Text),
    ("error stderr", "Err", Text),
    ("log userlog", "UserLog", Special),
    ("dagman_log", "DAGManNodesLog", Special),
    ("submit_event_notes", "SubmitEventNotes", Text),
    ("stream_output streamout", "StreamOut", Flag),
    ("stream_error streamerr", "StreamErr", Flag),
    ("stream_input streamin", "StreamIn", Flag),
    ("transfer_input transferin", "TransferIn", Flag),
    ("transfer_output transferout", "TransferOut", Flag),
    ("transfer_error transfererr", "TransferErr", Flag),
    ("erase_output_and_error_on_restart", "EraseOutputAndErrorOnRestart", Flag),
    ("request_cpus requestcpus", "RequestCpus", Expression),
    ("request_memory requestmemory", "RequestMemory", Size(MIB)),
    ("request_disk requestdisk", "RequestDisk", Size(1024)),
    ("request_gpus requestgpus", "RequestGPUs", Expression),
    ("require_gpus requiregpus", "RequireGPUs", Expression),
    ("gpus_minimum_capability", "GPUsMinCapability", Expression),
    ("gpus_maximum_capability", "GPUsMaxCapability", Expression),
    ("gpus_minimum_memory", "GPUsMinMemory", Size(MIB)),
    ("gpus_minimum_runtime", "GPUsMinRuntime", Expression),
    ("cuda_version", "CUDAVersion", Expression),
    ("retry_request_memory", "RetryRequestMemory", Sizes(MIB)),
    ("retry_request_memory_max", "RetryRequestMemoryMax", Size(MIB)),
    ("retry_request_memory_increase", "RetryRequestMemoryIncrease", Size(MIB)),
    ("machine_count node_count machinecount nodecount", "MaxHosts", Integer),
    ("requirements", "Requirements", Expression),
    ("priority prio", "JobPrio", Integer),
    ("skip_filechecks", "SkipFileChecks", Flag),
    ("hold", "SubmitOnHold", Flag),
    ("batch_name jobbatchname", "JobBatchName", Unquoted),
    ("description jobdescription", "JobDescription", Unquoted),
    (
        "should_transfer_files shouldtransferfiles",
        "ShouldTransferFiles",
        Choice(&["YES TRUE ALWAYS", "NO FALSE NEVER", "IF_NEEDED"]),
    ),
    (
        "when_to_transfer_output whentotransferoutput",
        "WhenToTransferOutput",
        Choice(&["ON_EXIT", "ON_EXIT_OR_EVICT", "ON_SUCCESS"]),
    ),
    ("transfer_executable transferexecutable", "TransferExecutable", Flag),
    ("transfer_input_files transferinputfiles", "TransferInput", Files),
    ("transfer_output_files transferoutputfiles", "TransferOutput", Files),
    ("transfer_output_remaps transferoutputremaps", "TransferOutputRemaps", Unquoted),
    ("transfer_input_remaps", "TransferInputRemaps", Unquoted),
    ("transfer_checkpoint_files", "TransferCheckpoint", Files),
    ("preserve_relative_paths", "PreserveRelativePaths", Flag),
    ("output_directory", "OutputDirectory", Text),
    ("output_destination outputdestination", "OutputDestination", Unquoted),
    ("transfer_plugins transferplugins", "TransferPlugins", Unquoted),
    ("checkpoint_exit_code", "SuccessCheckpointExitCode", Integer),
    ("container_image", "ContainerImage", Unquoted),
    ("docker_image dockerimage", "DockerImage", Unquoted),
    ("docker_override_entrypoint", "DockerOverrideEntrypoint", Flag),
    ("docker_network_type", "DockerNetworkType", Choice(&["HOST", "NONE"])),
    ("docker_pull_policy", "DockerPullPolicy", Choice(&["ALWAYS", "MISSING"])),
    ("kill_sig killsig", "KillSig", Signal),
    ("remove_kill_sig removekillsig", "RemoveKillSig", Signal),
    ("hold_kill_sig holdkillsig", "HoldKillSig", Signal),
    ("job_max_vacate_time jobmaxvacatetime kill_sig_timeout", "JobMaxVacateTime", Expression),
    ("allowed_execute_duration", "AllowedExecuteDuration", Expression),
    ("allowed_job_duration", "AllowedJobDuration", Expression),
    ("coresize core_size", "CoreSize", Integer),
    ("stack_size", "StackSize", Integer),
    ("want_io_proxy wantioproxy", "WantIOProxy", Flag),
    ("max_retries", "JobMaxRetries", Integer),
    ("success_exit_code", "JobSuccessExitCode", Integer),
    ("retry_until", "RetryUntil", Expression),
    ("on_exit_remove onexitremove", "OnExitRemove", Expression),
    ("on_exit_hold onexithold", "OnExitHold", Expression),
    ("on_exit_hold_reason onexitholdreason", "OnExitHoldReason", Expression),
    ("on_exit_hold_subcode onexitholdsubcode", "OnExitHoldSubCode", Expression),
    ("periodic_hold periodichold", "PeriodicHold", Expression),
    ("periodic_hold_reason periodicholdreason", "PeriodicHoldReason", Expression),
    ("periodic_hold_subcode periodicholdsubcode", "PeriodicHoldSubCode", Expression),
    ("periodic_release periodicrelease", "PeriodicRelease", Expression),
    ("periodic_remove periodicremove", "PeriodicRemove", Expression),
    ("periodic_vacate periodicvacate", "PeriodicVacate", Expression),
];

/// Those that only mean something in a pool. A `*` stands for any ending.
pub const NOTED: &str = "accounting_group accounting_group_user allow_arguments_v1 allow_environment_v1 buffer_* \
    copy_to_spool delegate_job_gsi_credentials_lifetime disk_usage dont_encrypt_* email_attributes encrypt_input_files \
    encrypt_output_files executable_size image_size job_lease_duration job_machine_attrs* keep_claim_idle \
    leave_in_queue load_profile match_list_length materialize_max_idle max_idle max_job_retirement_time max_transfer_* \
    nice_user notification notify_user preferences project_name rank run_as_owner transfer_container \
    want_graceful_removal want_remote_io";

/// Those that would change what a job does, each group with what to do in their place.
pub const REFUSED: &[(&str, &str)] = &[
    ("deferral_* cron_* next_job_start_delay", "start it from cron or a systemd timer"),
    ("concurrency_limits* max_materialize", "limit how many run at once with request_cpus"),
    ("checkpoint_destination", "remove it, and the agent keeps the checkpoints"),
    (
        "x509userproxy use_x509userproxy use_oauth_services use_scitoken* scitokens_file",
        "pass the credential as an input file",
    ),
    ("log_xml job_ad_information_attrs ulog_execute_attrs", "the event log has only its usual form"),
    ("noop_job* retry_request_disk* manifest manifest_dir encrypt_execute_directory remote_initialdir", "remove it"),
    ("container_service_names container_target_dir mount_under_scratch public_input_files", "remove it"),
    ("append_files tool_daemon_* suspend_job_at_exec jar_files java_vm_* grid_resource vm_type", "remove it"),
];

pub fn is_among(names: &str, name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    names.split(' ').any(|it| it.strip_suffix('*').map_or(it == name, |start| name.starts_with(start)))
}

/// Refuses the first command that cannot be honoured, unless it is switched off.
pub fn check(macros: &Macros) -> Result<(), Remark> {
    for Macro { name, value, place, used } in macros.all() {
        if let Some((_, fix)) = REFUSED.iter().find(|(names, _)| is_among(names, name)) {
            used.set(true);
            let value = macros.expand(value).map_err(|why| place.blame(why))?;
            if !["", "false", "no"].contains(&&*value.to_ascii_lowercase()) {
                return Err(place.blame(format_args!("{name} is not supported: {fix}")));
            }
        }
    }
    Ok(())
}

/// One note for all that only a pool would use, and one for each line that nothing has used.
pub fn notes(macros: &Macros) -> Vec<Remark> {
    let (noted, others): (Vec<_>, Vec<_>) = macros.all().into_iter().partition(|it| is_among(NOTED, &it.name));
    let noted: Vec<_> = noted.into_iter().filter(|it| !it.value.eq_ignore_ascii_case("never")).collect();
    let names = noted.iter().map(|it| &*it.name).collect::<Vec<_>>().join(", ");
    let hint = macros.get("leave_in_queue").map_or("", |_| "; condor_history lists the jobs that have ended");
    let pool =
        noted.first().map(|first| first.place.blame(format_args!("without a pool there is no use for {names}{hint}")));
    let unused = others.into_iter().filter(|it| !it.used.get());
    let unused = unused
        .map(|it| it.place.blame(format_args!("nothing uses `{}`: is it misspelt, or after the queue line?", it.name)));
    pool.into_iter().chain(unused).collect()
}
