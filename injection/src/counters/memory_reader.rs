//! Reads this process's memory where it may have been unmapped, through system calls that merely
//! fail there.

use std::io::{self, PipeReader, PipeWriter, Read};
use std::os::fd::AsRawFd;
use std::ptr::with_exposed_provenance_mut;

/// A reader of such memory.
#[derive(Default)]
pub struct MemoryReader {
    /// Made when it is first needed.
    pipe: Option<(PipeReader, PipeWriter)>,
}

impl MemoryReader {
    /// Pages that are not mapped read as zeros, since no thread can write them. It fails for any
    /// other that cannot be read.
    pub fn read(&mut self, mut address: usize, mut to: &mut [u8]) -> io::Result<()> {
        // SAFETY: takes no pointer.
        let page_bytes = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
        while !to.is_empty() {
            let in_page = to.len().min(page_bytes - address % page_bytes);
            let count = match read_directly(address, to) {
                Ok(count) => count,
                // A sandbox may forbid that call, and it cannot read what a device's driver has
                // mapped.
                Err(_) => match self.read_through_pipe(address, to) {
                    Ok(count) => count,
                    Err(_) if is_unmapped(address - address % page_bytes) => {
                        to[..in_page].fill(0);
                        in_page
                    }
                    // The fault may have been in the next page.
                    Err(_) => self.read_through_pipe(address, &mut to[..in_page])?,
                },
            };
            (address, to) = (address + count, &mut to[count..]);
        }
        Ok(())
    }

    fn read_through_pipe(&mut self, address: usize, to: &mut [u8]) -> io::Result<usize> {
        let (reader, writer) = match &mut self.pipe {
            Some(pipe) => pipe,
            none => {
                let (reader, writer) = io::pipe()?;
                // SAFETY: takes no pointer.
                if unsafe { libc::fcntl(writer.as_raw_fd(), libc::F_SETFL, libc::O_NONBLOCK) } < 0 {
                    return Err(io::Error::last_os_error());
                }
                none.insert((reader, writer))
            }
        };
        let from = with_exposed_provenance_mut(address);
        // SAFETY: the kernel checks the address, and only reads there.
        let count = counted(unsafe { libc::write(writer.as_raw_fd(), from, to.len()) })?;
        reader.read_exact(&mut to[..count]).map(|()| count)
    }
}

fn read_directly(address: usize, to: &mut [u8]) -> io::Result<usize> {
    let iov_len = to.len();
    let [from, to] = [with_exposed_provenance_mut(address), to.as_mut_ptr().cast()]
        .map(|iov_base| libc::iovec { iov_base, iov_len });
    // SAFETY: the kernel checks the address, and writes no more than `to` holds.
    counted(unsafe { libc::process_vm_readv(libc::getpid(), &to, 1, &from, 1, 0) })
}

/// The bytes that a call has moved, which are at least one.
fn counted(result: isize) -> io::Result<usize> {
    if result > 0 { Ok(result.cast_unsigned()) } else { Err(io::Error::last_os_error()) }
}

fn is_unmapped(page: usize) -> bool {
    // SAFETY: with this flag the call only looks the address up.
    let status = unsafe { libc::msync(with_exposed_provenance_mut(page), 1, libc::MS_ASYNC) };
    status < 0 && io::Error::last_os_error().raw_os_error() == Some(libc::ENOMEM)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hole_reads_as_zeros_and_a_page_that_is_forbidden_fails() {
        // SAFETY: only the pages that are mapped here are written, changed and unmapped.
        unsafe {
            let page = libc::sysconf(libc::_SC_PAGESIZE) as usize;
            let (access, kind) =
                (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
            let start = libc::mmap(std::ptr::null_mut(), 3 * page, access, kind, -1, 0);
            libc::memset(start, 7, 3 * page);
            let mut copy = vec![1; 3 * page - 5];
            let mut read =
                || MemoryReader::default().read(start.expose_provenance() + 5, &mut copy);

            libc::mprotect(start.add(page), page, libc::PROT_NONE);
            assert!(read().is_err());
            libc::munmap(start.add(page), page);
            read().unwrap();
            assert_eq!(copy, [vec![7; page - 5], vec![0; page], vec![7; page]].concat());
        }
    }
}
