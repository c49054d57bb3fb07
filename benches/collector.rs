//! What the drain thread pays for each event: `cargo bench --bench collector`. It needs no GPU.

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use kerntally_collector::Collector;
use kerntally_collector::base::time::{Interval, Nanos};
use kerntally_collector::event::*;
use kerntally_collector::settings::Settings;

/// As in a real round, all of the host's events come first and then the operations.
const UNITS_IN_ROUND: u32 = 8000;
const GRAPH_NODES: u32 = 250;
const GRAPH: GraphId = GraphId(1);
const DOMAIN: DomainId = DomainId(0);
/// As long as one of PyTorch's.
const KERNEL: &str = "_ZN2at6native29vectorized_elementwise_kernelILi4EZZZNS0_18GeluCUDAKernelImplERNS_18\
    TensorIteratorBaseENS0_8GeluTypeEENKUlvE0_clEvENKUlvE0_clEvEUlfE_St5arrayIPcLm2EEEEviT0_T1_";

struct Program {
    collector: Collector,
    now: u64,
    launches: u32,
    /// Launches whose operations are still to come.
    running: Vec<(Correlation, Option<NodeId>)>,
}

fn range(name: &str) -> Annotation<'_> {
    Annotation::new(DOMAIN, name.as_bytes(), None)
}

impl Program {
    fn new(budget: Option<f64>) -> Self {
        let collector = Collector::new(&Settings { budget, ..Settings::default() }, Nanos(0));
        Self { collector, now: 0, launches: 0, running: Vec::new() }
    }

    /// Times vary, so that the histograms have as many bins as real ones.
    fn later(&mut self) -> u64 {
        self.now += 1000 + (self.now.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 55);
        self.now
    }

    fn act(&mut self, action: Action) {
        let at = Nanos(self.later());
        self.collector.handle(Event::Host { at, thread: ThreadId(0), action });
    }

    fn within(&mut self, name: &str, body: impl FnOnce(&mut Self)) {
        self.act(Action::Push(range(name)));
        body(self);
        self.act(Action::Pop(DOMAIN));
    }

    fn launch(&mut self, kind: LaunchKind) -> Correlation {
        self.launches += 1;
        let correlation = Correlation(self.launches);
        self.act(Action::Launch(Launch {
            correlation,
            kind,
            context: 1,
            stream: None,
            function: 1,
            shape: Shape::NONE,
        }));
        correlation
    }

    fn kernel(&mut self) {
        let correlation = self.launch(LaunchKind::Kernel);
        self.running.push((correlation, None));
    }

    /// With a range around every ten nodes.
    fn capture(&mut self) {
        self.act(Action::Graph(GraphChange::Began(GRAPH)));
        for first in (0..GRAPH_NODES).step_by(10) {
            self.within("layer", |program| {
                for node in (first..first + 10).map(|node| NodeId(node.into()).in_graph(GRAPH)) {
                    let captured = Some(program.launch(LaunchKind::Kernel));
                    program.act(Action::Graph(GraphChange::NodeAdded { node, captured }));
                    program
                        .act(Action::Graph(GraphChange::NodeInstantiated { node, original: node }));
                }
            });
        }
        let handle = InstanceHandle(1);
        self.act(Action::Graph(GraphChange::Instantiated {
            instance: GRAPH,
            handle,
            source: GRAPH,
        }));
    }

    fn replay(&mut self) {
        let correlation = self.launch(LaunchKind::Graph(InstanceHandle(1)));
        let nodes = (0..GRAPH_NODES).map(|node| Some(NodeId(node.into()).in_graph(GRAPH)));
        self.running.extend(nodes.map(|node| (correlation, node)));
    }

    fn end_round(&mut self) {
        for index in 0..self.running.len() {
            let (correlation, node) = self.running[index];
            let time = Some(Interval { start: self.later(), end: self.later() });
            let work = Work::Kernel {
                name: KERNEL,
                config: LaunchConfig::default(),
                details: Default::default(),
            };
            let (device, stream, source_node) = (0, 0, None);
            let operation =
                Operation { correlation, device, stream, time, work, node, source_node };
            self.collector.handle(Event::Operation(operation));
        }
        self.running.clear();
        let now = Nanos(self.now);
        self.collector.handle(Event::Settled { before: now, now, gpu_floor: self.now });
    }
}

fn collector(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("collector");
    group.throughput(Throughput::Elements(UNITS_IN_ROUND.into()));
    let mut measure = |name, mut program: Program, units, step: &dyn Fn(&mut Program)| {
        group.bench_function(name, |bencher| {
            bencher.iter(|| {
                (0..UNITS_IN_ROUND / units).for_each(|_| step(&mut program));
                program.end_round();
            })
        });
    };

    measure("push and pop", Program::new(None), 1, &|program| program.within("step", |_| ()));
    measure("start and end", Program::new(None), 1, &|program| {
        program.act(Action::Start(StartId(1), range("request")));
        program.act(Action::End(StartId(1)));
    });
    measure("kernel in a range", Program::new(None), 1, &|program| {
        program.within("step", Program::kernel)
    });
    let layers: Vec<_> = (0..50).map(|layer| format!("layer.{layer}")).collect();
    measure("kernel of a model", Program::new(None), 500, &|program| {
        program.within("step", |program| {
            for layer in &layers {
                program.within(layer, |program| {
                    for module in ["norm", "attention", "up", "gelu", "down"] {
                        program.within(module, |program| (0..2).for_each(|_| program.kernel()));
                    }
                });
            }
        })
    });

    let mut graphed = Program::new(None);
    graphed.capture();
    measure("graph node", graphed, GRAPH_NODES, &|program| program.within("step", Program::replay));

    let mut budgeted = Program::new(Some(0.01));
    budgeted.act(Action::Function { key: 1, name: KERNEL.as_bytes() });
    budgeted.act(Action::Timing(Timing::Off { is_detached: false }));
    measure("untimed kernel in a range", budgeted, 1, &|program| {
        program.within("step", |program| _ = program.launch(LaunchKind::Kernel))
    });
}

criterion_group!(benches, collector);
criterion_main!(benches);
