//! The profile of a made-up model, of any size.

use kerntally_collector::Collector;
use kerntally_collector::base::time::{Interval, Nanos};
use kerntally_collector::event::*;
use kerntally_collector::profile::{Process, Profile};
use kerntally_collector::settings::Settings;

const STEPS: u64 = 20;
const KERNELS_IN_PATH: u64 = 3;

/// Durations vary by a fifth, so that the histograms have as many bins as real ones.
pub fn profile(paths: u64) -> Profile {
    let mut collector = Collector::new(&Settings::default(), Nanos(0));
    let (mut now, thread, domain) = (0, ThreadId(0), DomainId(0));
    for (step, path) in (0..STEPS).flat_map(|step| (0..paths).map(move |path| (step, path))) {
        let names = [format!("block.{}", path / 40), format!("layer.{}", path % 40)];
        let pushes =
            names.iter().map(|name| Action::Push(Annotation::new(domain, name.as_bytes(), None)));
        let launch = |id| {
            Action::Launch(Launch {
                correlation: Correlation(id as u32),
                kind: LaunchKind::Kernel,
                context: 1,
                stream: None,
                function: 0,
                shape: Shape::NONE,
            })
        };
        for action in pushes.chain((0..KERNELS_IN_PATH).map(launch)).chain([Action::Pop(domain); 2])
        {
            now += 5000 + 50 * step;
            collector.handle(Event::Host { at: Nanos(now), thread, action });
        }
        for id in 0..KERNELS_IN_PATH {
            collector.handle(Event::Operation(Operation {
                correlation: Correlation(id as u32),
                device: 0,
                stream: 0,
                time: Some(Interval { start: now, end: now + 10_000 + 100 * step + path }),
                work: Work::Kernel {
                    name: &format!("kernel_{}", (path + id) % 200),
                    config: LaunchConfig::default(),
                    details: Default::default(),
                },
                node: None,
                source_node: None,
            }));
        }
    }
    collector.finish(Process { end: Nanos(now), ..Process::default() })
}
