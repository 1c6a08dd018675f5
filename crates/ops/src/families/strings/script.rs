//! The writing system of each character.

use std::sync::LazyLock;

use runtime::Kernel;
use tensor::{DType, Result};
use unicode_script::Script;

use super::column::same_shape;
use crate::{Bind, Fact, Primitive};

/// The ISO 15924 names of scripts, in the order of ICU's numbers for them.
const NAMES: &str = "\
    Zyyy Zinh Arab Armn Beng Bopo Cher Copt Cyrl Dsrt Deva Ethi Geor Goth Grek Gujr Guru Hani Hang Hebr \
    Hira Knda Kana Khmr Laoo Latn Mlym Mong Mymr Ogam Ital Orya Runr Sinh Syrc Taml Telu Thaa Thai Tibt \
    Cans Yiii Tglg Hano Buhd Tagb Brai Cprt Limb Linb Osma Shaw Tale Ugar Hrkt Bugi Glag Khar Sylo Talu \
    Tfng Xpeo Bali Batk Blis Brah Cham Cirt Cyrs Egyd Egyh Egyp Geok Hans Hant Hmng Hung Inds Java Kali \
    Latf Latg Lepc Lina Mand Maya Mero Nkoo Orkh Perm Phag Phnx Plrd Roro Sara Syre Syrj Syrn Teng Vaii \
    Visp Xsux Zxxx Zzzz Cari Jpan Lana Lyci Lydi Olck Rjng Saur Sgnw Sund Moon Mtei Armi Avst Cakm Kore \
    Kthi Mani Phli Phlp Phlv Prti Samr Tavt Zmth Zsym Bamu Lisu Nkgb Sarb Bass Dupl Elba Gran Kpel Loma \
    Mend Merc Narb Nbat Palm Sind Wara Afak Jurc Mroo Nshu Shrd Sora Takr Tang Wole Hluw Khoj Tirh Aghb \
    Mahj Ahom Hatr Modi Mult Pauc Sidd Adlm Bhks Marc Newa Osge Hanb Jamo Zsye Gonm Soyo Zanb Dogr Gong \
    Maka Medf Rohg Sogd Sogo Elym Hmnp Nand Wcho Chrs Diak Kits Yezi";

const UNKNOWN: u8 = 103;

/// ICU's number for the script of a code point, or -1 for any other number.
pub fn script_code(code: i32) -> i32 {
    static CODES: LazyLock<[u8; 256]> = LazyLock::new(|| {
        let mut codes = [UNKNOWN; 256];
        for (name, code) in NAMES.split(' ').zip(0..) {
            Script::from_short_name(name).inspect(|&script| codes[script as usize] = code);
        }
        codes
    });
    let script = match char::from_u32(code as u32) {
        Some('a'..='z' | 'A'..='Z') => Script::Latin,
        Some(..='\x7F') => Script::Common,
        Some(character) => character.into(),
        None if (0xD800..0xE000).contains(&code) => Script::Unknown,
        None => return -1,
    };
    CODES[script as usize].into()
}

op! {
    primitive tf.UnicodeScript(input: int32) -> (output: int32);
}

impl Primitive for UnicodeScript {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        same_shape(operands, results)
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        Ok(Kernel::new(|frame| {
            let mut out = frame.allocate(DType::I32, frame.input(0).shape())?;
            for (out, &code) in out.values_mut::<i32>()?.iter_mut().zip(frame.input(0).values::<i32>()?) {
                *out = script_code(code);
            }
            frame.finish(out)
        }))
    }
}
