//! WAV files of 16-bit PCM, the only kind that TensorFlow knows. Audio is `[samples, channels]`, in [-1, 1].

use tensor::{DType, Result, Tensor, bail, ensure, error};

const FULL_SCALE: f32 = 32768.0;
const PCM: u16 = 1;

/// The audio and its sample rate. Where more is asked for than there is, samples are zero and the last
/// channel is repeated.
pub fn decode(file: &[u8], samples: Option<usize>, channels: Option<usize>) -> Result<(Tensor, u32)> {
    let [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'A', b'V', b'E', chunks @ ..] = file else {
        bail!("a WAV file cannot start with \"{}\"", file[..file.len().min(12)].escape_ascii())
    };
    let Some((header, _)) = chunk(chunks, "fmt ")?.split_first_chunk::<16>() else {
        bail!("the WAV file's format chunk is too short")
    };
    let field = |at: usize| u16::from_le_bytes([header[at], header[at + 1]]);
    let (coding, stored, frame_size, bits) =
        (field(0), usize::from(field(2)), usize::from(field(12)), field(14));
    ensure!(
        (coding, bits) == (PCM, 16),
        "a WAV file must be 16-bit PCM, got format {coding} with {bits} bits"
    );
    ensure!(stored > 0 && frame_size == 2 * stored, "{stored} channels cannot take {frame_size} bytes");

    let frames = chunk(chunks, "data")?.chunks_exact(frame_size);
    let channels = channels.unwrap_or(stored);
    let mut audio = Tensor::zeros(DType::F32, &[samples.unwrap_or(frames.len()), channels])?;
    for (row, frame) in audio.values_mut::<f32>()?.chunks_exact_mut(channels.max(1)).zip(frames) {
        for (channel, sample) in row.iter_mut().enumerate() {
            *sample =
                f32::from(i16::from_le_bytes(frame.as_chunks().0[channel.min(stored - 1)])) / FULL_SCALE;
        }
    }
    Ok((audio, u32::from(field(4)) | u32::from(field(6)) << 16))
}

/// The contents of the first chunk of this name.
fn chunk<'a>(mut chunks: &'a [u8], name: &str) -> Result<&'a [u8]> {
    while let Some((&[id @ .., a, b, c, d], rest)) = chunks.split_first_chunk::<8>() {
        let size = u32::from_le_bytes([a, b, c, d]) as usize;
        if id == name.as_bytes() {
            let short =
                || error!(InvalidArgument, "the WAV chunk {name:?} has {} of its {size} bytes", rest.len());
            return rest.get(..size).ok_or_else(short);
        }
        // A chunk of odd size should be followed by a zero, which not all writers add.
        let padding = usize::from(size % 2 == 1 && rest.get(size) == Some(&0));
        chunks = rest.get(size + padding..).unwrap_or_default();
    }
    bail!("the WAV file has no {name:?} chunk")
}

pub fn encode(audio: &Tensor, rate: u32) -> Result<Vec<u8>> {
    let &[_, channels @ 1..=0xffff] = audio.shape() else {
        bail!("audio must have shape [samples, 1 to 65535 channels], got {:?}", audio.shape())
    };
    let Ok(file_size) = u32::try_from(44 + 2 * audio.len()) else { bail!("a WAV file cannot be over 4 GiB") };
    let (channels, frame_size) = (channels as u16, 2 * channels as u32);
    let mut file = [
        &b"RIFF"[..],
        &(file_size - 8).to_le_bytes(),
        b"WAVEfmt \x10\0\0\0",
        &PCM.to_le_bytes(),
        &channels.to_le_bytes(),
        &rate.to_le_bytes(),
        &rate.wrapping_mul(frame_size).to_le_bytes(),
        &(frame_size as u16).to_le_bytes(),
        b"\x10\0data",
        &(file_size - 44).to_le_bytes(),
    ]
    .concat();
    file.extend(
        audio.values::<f32>()?.iter().flat_map(|sample| ((sample * FULL_SCALE).round() as i16).to_le_bytes()),
    );
    Ok(file)
}
