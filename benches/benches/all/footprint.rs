//! Measures memory in a fresh process, where nothing that was freed earlier can be used again.

use std::{env, fs, process::Command, time::Duration};

use anyhow::{Context, Result, bail, ensure};

use crate::{pool, sampler::cpu_time, simulation};

/// Its presence makes this program do one [`Job`] and print the [`Footprint`].
const JOB: &str = "BENCH_JOB";

pub enum Job {
    Pool { servers: u64 },
    Simulation { hours: u64 },
}

pub struct Footprint {
    pub cpu: Duration,
    /// How far the peak of resident memory rose.
    pub kibibytes: u64,
    /// The job's own result.
    pub count: u64,
}

/// What a job returns.
pub struct Done {
    pub count: u64,
    /// The peak of resident memory, when the part that is measured was over.
    pub peak_kibibytes: u64,
}

impl Done {
    pub fn now(count: u64) -> Result<Self> {
        Ok(Self { count, peak_kibibytes: peak_kibibytes()? })
    }
}

impl Job {
    pub fn measure(self) -> Result<Footprint> {
        let job = match self {
            Self::Pool { servers } => format!("pool {servers}"),
            Self::Simulation { hours } => format!("simulation {hours}"),
        };
        let output = Command::new(env::current_exe()?).env(JOB, &job).output()?;
        ensure!(output.status.success(), "{job}: {}", String::from_utf8_lossy(&output.stderr));
        let (cpu, kibibytes, count) = serde_json::from_slice(&output.stdout)?;
        Ok(Footprint { cpu, kibibytes, count })
    }
}

/// Does the job, if this process was started for one.
pub fn serve() -> Option<Result<()>> {
    env::var(JOB).ok().map(|job| {
        let (work, size): (fn(u64) -> Result<Done>, _) = match job.split_once(' ') {
            Some(("pool", servers)) => (pool::idle, servers.parse()?),
            Some(("simulation", hours)) => (simulation::flap, hours.parse()?),
            _ => bail!("{JOB} names no job: {job}"),
        };
        // The smallest job pages the code in, which would otherwise count as memory and flatter the
        // ratio.
        work(1)?;
        let before = peak_kibibytes()?;
        let (cpu, Done { count, peak_kibibytes }) = cpu_time(|| work(size))?;
        println!("{}", serde_json::to_string(&(cpu, peak_kibibytes - before, count))?);
        Ok(())
    })
}

fn peak_kibibytes() -> Result<u64> {
    let status = fs::read_to_string("/proc/self/status")?;
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
    Ok(peak.context("/proc/self/status has no VmHWM")?.trim().parse()?)
}
