//! `jobcell doctor`.

use std::io::Write;

use jobcell::OWN_FAILURE;

/// Say which limits this host can enforce for you, and how to get the rest
#[derive(Debug, clap::Args)]
pub struct Doctor {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Doctor {
    /// Returns the exit status.
    pub fn run(self) -> u8 {
        let diagnosis = jobcell::doctor::examine();
        let mut lines = vec![format!("cgroups: {}", diagnosis.cgroups)];
        let mut last_problem = None;
        for check in &diagnosis.checks {
            let name = check.name;
            match &check.fix {
                None => lines.push(format!("  ok  {name:<11}{}", check.detail)),
                Some(_) if last_problem == Some(&check.detail) => lines.push(format!("  NO  {name:<11}likewise")),
                Some(fix) => {
                    lines.extend([format!("  NO  {name:<11}{}", check.detail), format!("{:17}fix: {fix}", "")])
                }
            }
            last_problem = Some(&check.detail);
        }
        let text =
            if self.json { serde_json::to_string_pretty(&diagnosis).unwrap_or_default() } else { lines.join("\n") };
        writeln!(std::io::stdout(), "{text}").map_or(OWN_FAILURE, |()| 0)
    }
}
