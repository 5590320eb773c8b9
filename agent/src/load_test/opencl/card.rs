//! The few OpenCL calls that the test makes. Each returns once the card has finished.
#![expect(unsafe_code, reason = "OpenCL is a C library, and opencl3 leaves these calls unsafe")]

use std::ptr;

use opencl3::{
    Result,
    command_queue::CommandQueue,
    context::Context,
    device::Device,
    kernel::Kernel,
    memory::{self, CL_MEM_READ_WRITE, ClMem},
    program::Program,
    types::CL_BLOCKING,
};

use super::Failure;

/// Some of the card's memory, as 32-bit words.
pub type Buffer = memory::Buffer<u32>;

pub struct Card {
    pub device: Device,
    context: Context,
    queue: CommandQueue,
    program: Program,
}

impl Card {
    pub fn open(device: Device) -> std::result::Result<Self, Failure> {
        let context = Context::from_device(&device)?;
        let queue = CommandQueue::create_default(&context, 0)?;
        let program = Program::create_and_build_from_source(&context, include_str!("kernels.cl"), "")
            .map_err(|log| Failure::Runtime(format!("OpenCL cannot compile the test: {log}")))?;
        Ok(Self { device, context, queue, program })
    }

    pub fn allocate(&self, words: usize) -> Result<Buffer> {
        // SAFETY: no host memory is handed over.
        unsafe { Buffer::create(&self.context, CL_MEM_READ_WRITE, words, ptr::null_mut()) }
    }

    /// A new buffer that holds `words`.
    pub fn upload(&self, words: &[u32]) -> Result<Buffer> {
        let mut buffer = self.allocate(words.len())?;
        self.write(&mut buffer, words)?;
        Ok(buffer)
    }

    pub fn write(&self, buffer: &mut Buffer, words: &[u32]) -> Result<()> {
        // SAFETY: the call blocks, so `words` outlives it, and the runtime checks the buffer's size.
        unsafe { self.queue.enqueue_write_buffer(buffer, CL_BLOCKING, 0, words, &[]) }?;
        self.queue.finish()
    }

    pub fn read(&self, buffer: &Buffer, words: &mut [u32]) -> Result<()> {
        // SAFETY: as in `write`.
        unsafe { self.queue.enqueue_read_buffer(buffer, CL_BLOCKING, 0, words, &[]) }.map(drop)
    }

    /// Runs a kernel of kernels.cl, whose arguments are `buffers` and then `numbers`, with these numbers of work items.
    pub fn run(&self, name: &str, buffers: &[&Buffer], numbers: &[u32], items: &[usize]) -> Result<()> {
        let kernel = Kernel::create(&self.program, name)?;
        for (index, buffer) in (0..).zip(buffers) {
            // SAFETY: the argument is a live buffer's handle, and the runtime checks that the kernel takes one.
            unsafe { kernel.set_arg(index, &buffer.get()) }?;
        }
        for (index, number) in (buffers.len() as u32..).zip(numbers) {
            // SAFETY: the runtime checks the argument's size.
            unsafe { kernel.set_arg(index, number) }?;
        }
        let dimensions = items.len() as u32;
        // SAFETY: `items` has one size for each dimension, and the two other lists may be null. Each caller gives sizes
        // for which the kernel stays within its buffers.
        unsafe {
            self.queue.enqueue_nd_range_kernel(kernel.get(), dimensions, ptr::null(), items.as_ptr(), ptr::null(), &[])
        }?;
        self.queue.finish()
    }

    /// Runs a kernel whose last buffer is a counter, and returns the count.
    pub fn count(&self, name: &str, buffers: &[&Buffer], numbers: &[u32], items: usize) -> Result<usize> {
        let mut count = [0];
        let counter = self.upload(&count)?;
        self.run(name, &[buffers, &[&counter]].concat(), numbers, &[items])?;
        self.read(&counter, &mut count)?;
        Ok(count[0] as usize)
    }
}
