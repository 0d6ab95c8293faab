//! Gives the kernel back the memory that this process can do without.

use std::ffi::{c_int, c_void};

/// Each page of the program that is touched brings its neighbours in. Those that are needed again come back from the page cache.
pub fn give_back() {
    // SAFETY: the callback has the type that is asked for, and gets no data.
    unsafe { libc::dl_iterate_phdr(Some(unmap_read_only_pages), std::ptr::null_mut()) };
    #[cfg(target_env = "gnu")]
    // SAFETY: it only releases what is free.
    unsafe {
        libc::malloc_trim(0);
    }
}

/// It stops at the first object, which is the program itself.
unsafe extern "C" fn unmap_read_only_pages(
    object: *mut libc::dl_phdr_info,
    _: usize,
    _: *mut c_void,
) -> c_int {
    // SAFETY: the loader passes a valid description.
    let object = unsafe { &*object };
    // SAFETY: that has this many headers.
    let segments = unsafe { std::slice::from_raw_parts(object.dlpi_phdr, object.dlpi_phnum.into()) };
    let page = rustix::param::page_size();
    for segment in
        segments.iter().filter(|each| each.p_type == libc::PT_LOAD && each.p_flags & libc::PF_W == 0)
    {
        let start = (object.dlpi_addr + segment.p_vaddr) as usize;
        let first_page = start.next_multiple_of(page);
        let length = (start + segment.p_filesz as usize).saturating_sub(first_page) / page * page;
        // SAFETY: nothing has written to these pages, so they read the same when they are mapped again.
        unsafe { libc::madvise(first_page as *mut c_void, length, libc::MADV_DONTNEED) };
    }
    1
}
