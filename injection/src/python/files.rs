//! Tells whose code a file is.

use serde::Deserialize;
use std::sync::OnceLock;

const PACKAGE_FOLDERS: [&str; 2] = ["/site-packages/", "/dist-packages/"];
/// The program may have imported a second copy of our package.
const OUR_FILES: [&str; 2] = ["/kerntally/_", "/kerntally/monitoring/"];
/// These launch kernels for others, so their lines say the least.
const FRAMEWORKS: [&str; 8] =
    ["cuda", "cupy", "cupyx", "jax", "numba", "numba_cuda", "torch", "triton"];
/// The length of the name that Inductor gives a file, without `.py`.
const GENERATED_NAME_LENGTH: usize = 52;

/// What a frame is to us.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owner {
    User,
    /// An installed package.
    Library,
    Framework,
    /// A function in which `torch.compile` launches its kernels.
    Generated,
    /// Our function around a backward pass.
    BackwardPass,
    /// Python's own library, ours, and other glue.
    Nobody,
}

/// Where this interpreter's code is. Each ends in a slash.
#[derive(Default, Deserialize)]
pub struct Folders {
    standard_library: String,
    ours: String,
    /// Other folders that packages have been installed in, as by `pip install --target`.
    packages: Vec<String>,
}

static FOLDERS: OnceLock<Folders> = OnceLock::new();

pub fn set_folders(folders: Folders) {
    FOLDERS.get_or_init(|| folders);
}

pub fn owner(file: &str, function: &str) -> Owner {
    FOLDERS.get_or_init(Folders::default).owner(file, function)
}

impl Folders {
    fn owner(&self, file: &str, function: &str) -> Owner {
        let is_in = |folder: &str| !folder.is_empty() && file.starts_with(folder);
        let installed = PACKAGE_FOLDERS.iter().find_map(|folder| Some(file.rsplit_once(folder)?.1));
        let installed =
            installed.or_else(|| self.packages.iter().find_map(|it| file.strip_prefix(it)));
        let package = installed.and_then(|rest| rest.split('/').next());
        let name = function.rsplit('.').next().unwrap_or(function);
        if is_in(&self.ours) || OUR_FILES.iter().any(|it| file.contains(it)) {
            return if name == "annotated_backward" { Owner::BackwardPass } else { Owner::Nobody };
        }
        match package {
            Some(package) if FRAMEWORKS.contains(&package) => Owner::Framework,
            Some(_) => Owner::Library,
            None if is_generated(file) && (name == "call" || name.starts_with("partition_")) => {
                Owner::Generated
            }
            None if is_generated(file) || is_glue(file, name) || is_in(&self.standard_library) => {
                Owner::Nobody
            }
            None => Owner::User,
        }
    }
}

/// Inductor names a file by a hash, in a folder that is named by two characters of that.
fn is_generated(file: &str) -> bool {
    let mut parts = file.strip_suffix(".py").unwrap_or_default().rsplit('/');
    parts.next().is_some_and(|name| {
        name.len() == GENERATED_NAME_LENGTH
            && name.starts_with('c')
            && parts.next() == name.get(1..3)
    })
}

/// Code with no file that CPython, `torch.fx` and Inductor make. That of `python -c` and `exec` is
/// the user's.
fn is_glue(file: &str, function: &str) -> bool {
    ["<frozen ", "<eval_with_key>", "<shim>"].iter().any(|prefix| file.starts_with(prefix))
        || file == "__init__"
        || (file, function) == ("<string>", "launcher")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_has_its_owner() {
        let folders = Folders {
            standard_library: "/usr/lib/python3/".into(),
            ours: "/k/".into(),
            packages: vec!["/target/".into()],
        };
        let generated = format!("/tmp/cache/ab/cab{}.py", "x".repeat(49));
        for (file, function, owner) in [
            ("/home/a/torch/train.py", "main", Owner::User),
            ("/target/torch/nn/linear.py", "forward", Owner::Framework),
            ("<string>", "<module>", Owner::User),
            ("<string>", "launcher", Owner::Nobody),
            ("/usr/lib/python3/threading.py", "run", Owner::Nobody),
            ("/usr/lib/python3/dist-packages/timm/layers.py", "forward", Owner::Library),
            ("/env/site-packages/torch/nn/linear.py", "forward", Owner::Framework),
            ("/env/site-packages/torchvision/ops.py", "nms", Owner::Library),
            ("/env/site-packages/kerntally/_decorate.py", "around_call", Owner::Nobody),
            ("/k/_torch/backward.py", "wrap.<locals>.annotated_backward", Owner::BackwardPass),
            (&generated, "Runner.call", Owner::Generated),
            (&generated, "benchmark", Owner::Nobody),
        ] {
            assert_eq!(folders.owner(file, function), owner, "{file} {function}");
        }
    }
}
