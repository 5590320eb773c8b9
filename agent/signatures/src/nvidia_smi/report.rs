//! Finds nvidia-smi's reports among other text, line by line, so that one which is cut short or lies inside an
//! nvidia-bug-report is read as far as it goes.

use defib_common::PciAddress;
use quick_xml::events::Event;

use super::GpuReport;

/// The most GPUs kept of one text. An NVL72 rack has 72.
const MOST_GPUS: usize = 20_000;
/// The deepest heading or element that is followed. Real reports go five deep.
const MOST_LEVELS: usize = 16;

/// All that nvidia-smi has said in one text.
#[derive(Debug, Default, PartialEq)]
pub struct Report {
    pub gpus: Vec<GpuReport>,
    /// The lines in which nvidia-smi says that it has no handle for a GPU: the line's number and text, and the GPU if
    /// the line names it by address.
    pub lost: Vec<(u64, String, Option<PciAddress>)>,
    /// The GPUs whose infoROM is corrupted, each with the line that says so. Only the summary has such lines.
    pub corrupted_inforoms: Vec<(u64, PciAddress)>,
}

impl Report {
    /// Reads the plain output of one run of nvidia-smi.
    pub fn of(output: &str) -> Self {
        let mut reader = ReportReader::default();
        for (number, line) in (1..).zip(output.lines()) {
            reader.push_plain(number, line);
        }
        reader.finish()
    }
}

#[derive(Default)]
pub struct ReportReader {
    report: Report,
    /// Set while the lines belong to the last of the report's GPUs.
    section: Option<Section>,
}

/// Where the reader is within one GPU's section.
#[derive(Default)]
struct Section {
    /// The open headings or elements, from the outermost.
    path: Vec<String>,
    /// In plain text, the indentation of the GPU's own line, and then of each heading in `path`. Empty in XML.
    indents: Vec<usize>,
}

impl ReportReader {
    /// Takes the next line of a text that may hold reports in either form.
    pub fn push(&mut self, number: u64, line: &str) {
        let start = line.trim_start();
        let is_in_xml = self.section.as_ref().is_some_and(|section| section.indents.is_empty());
        let may_begin_gpu = ["<gpu ", "<?xml", "<nvidia_smi_log"].iter().any(|opening| start.starts_with(opening));
        if may_begin_gpu || (is_in_xml && start.starts_with('<')) {
            self.push_xml(number, start);
        } else {
            self.push_plain(number, line);
        }
    }

    pub fn finish(self) -> Report {
        self.report
    }

    fn begin_gpu(&mut self, address: PciAddress, number: u64, indents: Vec<usize>) {
        self.section = None;
        if self.report.gpus.len() < MOST_GPUS {
            self.report.gpus.push(GpuReport::new(address, number));
            self.section = Some(Section { path: Vec::new(), indents });
        }
    }

    fn push_plain(&mut self, number: u64, line: &str) {
        let text = line.trim_start();
        let indent = line.len() - text.len();
        let text = text.trim_end();
        if let Some(address) = text.strip_prefix("GPU ").and_then(|rest| rest.parse().ok()) {
            self.begin_gpu(address, number, vec![indent]);
        } else if let Some(rest) = text.strip_prefix("Unable to determine the device handle for GPU") {
            // The GPU is named as `0000:3B:00.0: `, as `3: 0000:3B:00.0: `, or by its index alone.
            let address = rest.split_whitespace().find_map(|word| word.trim_end_matches(':').parse().ok());
            if self.report.lost.len() < MOST_GPUS {
                self.report.lost.push((number, text.into(), address));
            }
        } else if let Some(rest) = text.strip_prefix("WARNING: infoROM is corrupted at gpu ") {
            if self.report.corrupted_inforoms.len() < MOST_GPUS {
                self.report.corrupted_inforoms.extend(rest.parse().map(|address| (number, address)));
            }
        } else if !text.is_empty() {
            self.push_field(number, text, indent);
        }
    }

    /// Takes a heading, or a line of the form `Name : value`, which may head others too.
    fn push_field(&mut self, number: u64, text: &str, indent: usize) {
        let (Some(section), Some(gpu)) = (&mut self.section, self.report.gpus.last_mut()) else { return };
        let Some(&gpu_indent) = section.indents.first() else { return };
        if indent <= gpu_indent || section.path.len() >= MOST_LEVELS {
            self.section = None;
            return;
        }
        while section.indents.pop_if(|outer| *outer >= indent).is_some() {
            section.path.pop();
        }
        let (name, value) = text.split_once(": ").unwrap_or((text, ""));
        section.indents.push(indent);
        section.path.push(name.trim_end().into());
        gpu.add(&section.path, value, number);
    }

    fn push_xml(&mut self, number: u64, line: &str) {
        let mut reader = quick_xml::Reader::from_str(line);
        // A line is only a piece of its document.
        reader.config_mut().allow_unmatched_ends = true;
        reader.config_mut().check_end_names = false;
        loop {
            match reader.read_event() {
                Ok(Event::Eof) | Err(_) => return,
                Ok(Event::Start(element)) if element.name().as_ref() == b"gpu" => {
                    let id = element.try_get_attribute("id").ok().flatten();
                    match id.and_then(|id| str::from_utf8(&id.value).ok()?.parse().ok()) {
                        Some(address) => self.begin_gpu(address, number, Vec::new()),
                        None => self.section = None,
                    }
                }
                Ok(event) => self.push_xml_event(number, event),
            }
        }
    }

    fn push_xml_event(&mut self, number: u64, event: Event<'_>) {
        let (Some(section), Some(gpu)) = (&mut self.section, self.report.gpus.last_mut()) else { return };
        match event {
            _ if section.path.len() >= MOST_LEVELS || !section.indents.is_empty() => self.section = None,
            Event::Start(element) => section.path.push(String::from_utf8_lossy(element.name().as_ref()).into()),
            Event::Text(text) if !text.trim_ascii().is_empty() => {
                gpu.add(&section.path, &String::from_utf8_lossy(&text), number);
            }
            Event::End(_) if section.path.pop().is_none() => {
                gpu.is_whole = true;
                self.section = None;
            }
            _ => {}
        }
    }
}
