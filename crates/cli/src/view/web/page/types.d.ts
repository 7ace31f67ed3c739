// The parts of the API's answers that the page reads. docs/schemas/openapi.json describes them.

interface Resources {
  cpus: number;
  memory_bytes: number;
  gpus: number;
}

type Tally = Record<"queued" | "held" | "running" | "succeeded" | "failed", number>;

interface Overview {
  agent: { capacity: Resources; used: Resources; draining: boolean; notices: string[] };
  tally: Tally;
}

interface Usage {
  wall_seconds?: number;
  cpu_seconds?: number;
  cpu_throttled_seconds?: number;
  memory_peak_bytes?: number;
  io_read_bytes?: number;
  io_write_bytes?: number;
  output_lost_bytes?: number;
}

interface JobReport {
  outcome: string;
  exit_code: number | null;
  signal: number | null;
  exit_status: number;
  message: string;
  usage: Usage;
}

interface Job {
  id: string;
  count: number;
  state: string;
  uid: number;
  command: string[];
  members?: string[];
  priority: number;
  request: Resources;
  attempt: number;
  submitted_at: string;
  started_at?: string;
  ended_at?: string;
  waiting?: string;
  report?: JobReport;
  spec?: { memory?: string; cpus?: number; pids?: number; timeout?: string; workdir?: string };
  stats?: { usage: Usage; memory_bytes?: number; pids?: number };
  earlier?: { attempt: number; report: JobReport }[];
  tally?: Tally;
}

interface JobPage {
  jobs: Job[];
  next?: string;
}

interface Live {
  job: Job;
}

interface Spread {
  asked: number | null;
  median: number;
  p95: number;
  most: number;
  most_by: string;
}

interface Sizing {
  jobs: number;
  measured: number;
  memory_bytes: Spread | null;
  cpus: Spread | null;
  wall_seconds: Spread;
  fit: { options: string };
  certain: boolean;
  at_once: { asked: number; fit: number };
  notes: string[];
}

interface Sample {
  seconds: number;
  anonymous_bytes: number;
  shared_bytes: number;
  swap_bytes: number;
  cache_bytes: number;
  kernel_bytes?: number;
  cpu_seconds?: number;
  throttled_seconds?: number;
  cpu_pressure_seconds?: number;
  memory_pressure_seconds?: number;
  io_pressure_seconds?: number;
  read_bytes: number;
  written_bytes: number;
  tasks?: number;
  largest?: { name: string; memory_bytes: number };
}

interface Recording {
  limits: { memory_bytes?: number; swap_bytes?: number; cpus?: number; pids?: number; ancestor_memory_bytes?: number };
  samples: Sample[];
  census?: {
    seconds: number;
    count: number;
    memory_bytes: number;
    namesakes: { name: string; count: number; memory_bytes: number };
  };
  signs: { oom_seconds?: number; dev_shm?: { used_bytes: number; size_bytes: number } };
}

interface Explanation {
  summary: string;
  causes: string[];
  /** The causes in words, which the dashboard's server adds. */
  titles: string[];
  sentences: string[];
  option?: string;
  processes: { name: string; pid?: number; memory_bytes?: number; victim: boolean }[];
  recording?: Recording;
}

// The page's own.

/** What can stand inside an element. A string is always text. */
type Content = Node | string | false | undefined | Content[];

/** What one address shows. */
interface Page {
  element: Element;
  /** Asks for its facts and shows them. It gives up once `signal` is aborted. */
  refresh(signal: AbortSignal): Promise<void>;
}

interface Series {
  name: string;
  /** The class that gives its colour. */
  tone: string;
  /** One for each time. */
  values: (number | undefined)[];
  /** Drawn as a line, and not stacked. */
  line?: boolean;
  /** Written at its end, if there is room. */
  label?: string;
}

interface Plot {
  title: string;
  times: number[];
  series: Series[];
  unit: "bytes" | "rate" | "count" | "cpus" | "share";
  /** Whether a value is the mean since the time before. */
  steps?: boolean;
  limit?: { name: string; value: number };
  /** When the OOM killer struck. */
  kill?: number;
}
