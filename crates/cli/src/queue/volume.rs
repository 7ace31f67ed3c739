//! `jobcell volume`.

use std::io::Write;

use clap::Subcommand;
use jobcell_agent::api::{
    VolumeName,
    volumes::{ListVolumes, RemoveVolume},
};

use crate::{Result, Session, tell_left};

#[derive(Subcommand)]
pub enum Volume {
    /// List your named volumes
    #[command(alias = "list")]
    Ls {
        /// Print a JSON array
        #[arg(long)]
        json: bool,
    },
    /// Remove named volumes with all their files, unless a running job has them
    #[command(alias = "remove")]
    Rm {
        /// The volumes
        #[arg(value_name = "NAME", required = true)]
        names: Vec<VolumeName>,
    },
}

impl Session {
    pub fn volume(&mut self, command: Volume) -> Result {
        match command {
            Volume::Rm { names } => return Ok(self.each(&names, &RemoveVolume {}, |removed| tell_left(&removed))),
            Volume::Ls { json: true } => {
                let all = self.client.get(&ListVolumes {})?;
                self.json(&all)?;
            }
            Volume::Ls { json: false } => {
                let all = self.client.get(&ListVolumes {})?;
                let width = all.iter().map(|it| it.name.to_string().len()).fold("NAME".len(), usize::max);
                writeln!(self.out, "{:width$}  IN USE  PATH", "NAME")?;
                for volume in all {
                    let in_use = if volume.in_use { "yes" } else { "no" };
                    writeln!(self.out, "{:width$}  {in_use:6}  {}", volume.name.to_string(), volume.path)?;
                }
            }
        }
        Ok(0)
    }
}
