//! What `roofline` stands for.

pub const NAME: &str = "roofline";
pub const BYTES: &str = "dram__bytes.sum";
pub const OPERATIONS: &str = "operations.sum";
pub const INTENSITY: &str = "operations_per_byte.ratio";
/// The last three are in percent of peak: of DRAM, of the busiest part of the memory system, and of
/// that of an SM.
pub const METRICS: [&str; 6] = [
    BYTES,
    OPERATIONS,
    INTENSITY,
    "gpu__dram_throughput.avg.pct_of_peak_sustained_elapsed",
    "gpu__compute_memory_throughput.avg.pct_of_peak_sustained_elapsed",
    "sm__throughput.avg.pct_of_peak_sustained_elapsed",
];

/// The name, the unit and the description of each that is not the chip's own.
pub const DESCRIBED: [[&str; 3]; 3] = [
    [NAME, "", "DRAM bytes, the next two, and percent of peak DRAM, memory and SM throughput"],
    [OPERATIONS, "op", "floating-point and tensor operations; a multiply-add is two"],
    [INTENSITY, "op/byte", "operations for each byte of DRAM traffic"],
];

const TENSOR_PREFIX: &str = "sm__ops_path_tensor_src_";
/// With the operations in one. A half-precision instruction works on a pair.
const INSTRUCTIONS: [(&str, f64); 12] = [
    ("fadd", 1.0),
    ("fmul", 1.0),
    ("ffma", 2.0),
    ("dadd", 1.0),
    ("dmul", 1.0),
    ("dfma", 2.0),
    ("hadd", 2.0),
    ("hmul", 2.0),
    ("hfma", 4.0),
    ("fadd2", 2.0),
    ("fmul2", 2.0),
    ("ffma2", 4.0),
];

/// The metrics that add up to [`OPERATIONS`] on a chip with those `bases`, each with its factor.
pub fn operations(bases: &[String]) -> Vec<(String, f64)> {
    let plain = INSTRUCTIONS.map(|(name, factor)| {
        (format!("smsp__sass_thread_inst_executed_op_{name}_pred_on"), factor)
    });
    let tensor = Vec::from_iter(bases.iter().filter(|base| base.starts_with(TENSOR_PREFIX)));
    // `…_fp16` has all of `…_fp16_dst_fp32`, and of `…_fp16_sparsity_off`.
    let is_part = |name: &str| {
        let mut rests = tensor.iter().filter_map(|whole| name.strip_prefix(whole.as_str()));
        rests.any(|rest| ["_dst_", "_sparsity_", "_realtime"].iter().any(|it| rest.starts_with(it)))
    };
    let tensor = tensor.iter().filter(|name| !is_part(name)).map(|&name| (name.clone(), 1.0));
    let present = plain.into_iter().filter(|(name, _)| bases.contains(name));
    present.chain(tensor).map(|(name, factor)| (name + ".sum", factor)).collect()
}
