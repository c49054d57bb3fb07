//! Which loader will start a program, and so whether the library can be preloaded into it.
//!
//! This runs between `vfork` and `exec`, so it neither allocates nor locks.

use crate::base::scratch::{join, on_stack};
use rustix::fd::{AsFd, BorrowedFd};
use rustix::fs::{Access, CWD, FileType, Mode, OFlags};
use std::ffi::CStr;

/// The dynamic loader that a program's file asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loader {
    /// glibc's, for this processor.
    Ours,
    /// One that would fail or print errors, such as musl's or a 32-bit one.
    Foreign,
    /// The program is linked statically, or cannot be read.
    Unknown,
}

/// As in the kernel: how much of a script's first line counts, and how many scripts may be chained.
const HEAD_BYTES: usize = 256;
const MAX_SCRIPTS: u32 = 4;
const DEFAULT_SEARCH_PATH: &[u8] = b"/bin:/usr/bin";

const ELF_64_BITS: u8 = 2;
const THIS_MACHINE: u64 = if cfg!(target_arch = "aarch64") { 183 } else { 62 };
const INTERPRETER_SEGMENT: u64 = 3;

impl Loader {
    /// Of the program that `execvp` would find for `name`. `search_path` is the value of `PATH`.
    pub fn by_search(name: &CStr, search_path: Option<&[u8]>) -> Self {
        if name.to_bytes().contains(&b'/') {
            return Self::at(CWD, name);
        }
        for folder in search_path.unwrap_or(DEFAULT_SEARCH_PATH).split(|&byte| byte == b':') {
            let folder = if folder.is_empty() { b"." } else { folder };
            let parts = [folder, b"/", name.to_bytes()];
            let found = on_stack(0, folder.len() + name.count_bytes() + 2, &mut |buffer| {
                let path = join(buffer, &parts)?;
                let is_it =
                    rustix::fs::access(path, Access::EXEC_OK).is_ok() && is_regular(CWD, path);
                is_it.then(|| Self::at(CWD, path))
            });
            if let Some(loader) = found.flatten() {
                return loader;
            }
        }
        Self::Unknown
    }

    /// A relative `path` starts from `folder`.
    pub fn at(folder: BorrowedFd, path: &CStr) -> Self {
        of_path(folder, path, MAX_SCRIPTS).unwrap_or(Self::Unknown)
    }

    pub fn of_file(file: BorrowedFd) -> Self {
        of_file(file, MAX_SCRIPTS).unwrap_or(Self::Unknown)
    }
}

fn is_regular(folder: BorrowedFd, path: &CStr) -> bool {
    let status = rustix::fs::statat(folder, path, rustix::fs::AtFlags::empty());
    status.is_ok_and(|status| FileType::from_raw_mode(status.st_mode).is_file())
}

fn of_path(folder: BorrowedFd, path: &CStr, scripts_left: u32) -> Option<Loader> {
    // Opening a FIFO or a device could wait, or have effects.
    if !is_regular(folder, path) {
        return None;
    }
    // Run as a program, a loader names no other.
    if path.to_bytes().rsplit(|&byte| byte == b'/').next()?.starts_with(b"ld-musl") {
        return Some(Loader::Foreign);
    }
    let file = rustix::fs::openat(folder, path, OFlags::CLOEXEC, Mode::empty()).ok()?;
    of_file(file.as_fd(), scripts_left)
}

fn of_file(file: BorrowedFd, scripts_left: u32) -> Option<Loader> {
    let mut buffer = [0; HEAD_BYTES];
    let head = read(file, 0, &mut buffer)?;
    if let Some(line) = head.strip_prefix(b"#!") {
        let interpreter = line.trim_ascii_start().split(u8::is_ascii_whitespace).next()?;
        return of_path(
            CWD,
            join(&mut [0; HEAD_BYTES], &[interpreter])?,
            scripts_left.checked_sub(1)?,
        );
    }
    let class = *head.strip_prefix(b"\x7fELF")?.first()?;
    if class != ELF_64_BITS || number(head, 18, 2)? != THIS_MACHINE {
        return Some(Loader::Foreign);
    }
    let (table, entry_bytes) = (number(head, 32, 8)?, number(head, 54, 2)?);
    for index in 0..number(head, 56, 2)? {
        let entry = read(file, table.checked_add(index * entry_bytes)?, &mut buffer[..16])?;
        if number(entry, 0, 4)? == INTERPRETER_SEGMENT {
            let path = read(file, number(entry, 8, 8)?, &mut buffer)?;
            let path = CStr::from_bytes_until_nul(path).ok()?.to_bytes();
            let is_glibc = path.rsplit(|&byte| byte == b'/').next()?.starts_with(b"ld-linux");
            return Some(if is_glibc { Loader::Ours } else { Loader::Foreign });
        }
    }
    None
}

fn read<'a>(file: BorrowedFd, offset: u64, buffer: &'a mut [u8]) -> Option<&'a [u8]> {
    let length = rustix::io::pread(file, &mut *buffer, offset).ok()?;
    Some(&buffer[..length])
}

/// A little-endian field of an ELF header.
fn number(bytes: &[u8], offset: usize, width: usize) -> Option<u64> {
    let field = bytes.get(offset..offset + width)?;
    Some(field.iter().rev().fold(0, |sum, &byte| sum << 8 | u64::from(byte)))
}
