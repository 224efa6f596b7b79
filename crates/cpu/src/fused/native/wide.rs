//! The AVX-512 form of each instruction. A trace names its instructions by their AVX2 forms.

use iced_x86::Code::{self, *};

/// The same instruction on vectors twice as wide.
///
/// A comparison then writes a mask register, and a blend or a test uses one. Swapping halves moves quarters.
pub(super) fn widened(code: Code) -> Code {
    match code {
        VEX_Vaddps_ymm_ymm_ymmm256 => EVEX_Vaddps_zmm_k1z_zmm_zmmm512b32_er,
        VEX_Vsubps_ymm_ymm_ymmm256 => EVEX_Vsubps_zmm_k1z_zmm_zmmm512b32_er,
        VEX_Vmulps_ymm_ymm_ymmm256 => EVEX_Vmulps_zmm_k1z_zmm_zmmm512b32_er,
        VEX_Vdivps_ymm_ymm_ymmm256 => EVEX_Vdivps_zmm_k1z_zmm_zmmm512b32_er,
        VEX_Vfmadd132ps_ymm_ymm_ymmm256 => EVEX_Vfmadd132ps_zmm_k1z_zmm_zmmm512b32_er,
        VEX_Vfmadd213ps_ymm_ymm_ymmm256 => EVEX_Vfmadd213ps_zmm_k1z_zmm_zmmm512b32_er,
        VEX_Vfmadd231ps_ymm_ymm_ymmm256 => EVEX_Vfmadd231ps_zmm_k1z_zmm_zmmm512b32_er,
        VEX_Vsqrtps_ymm_ymmm256 => EVEX_Vsqrtps_zmm_k1z_zmmm512b32_er,
        VEX_Vroundps_ymm_ymmm256_imm8 => EVEX_Vrndscaleps_zmm_k1z_zmmm512b32_imm8_sae,
        VEX_Vmaxps_ymm_ymm_ymmm256 => EVEX_Vmaxps_zmm_k1z_zmm_zmmm512b32_sae,
        VEX_Vminps_ymm_ymm_ymmm256 => EVEX_Vminps_zmm_k1z_zmm_zmmm512b32_sae,
        VEX_Vcmpps_ymm_ymm_ymmm256_imm8 => EVEX_Vcmpps_kr_k1_zmm_zmmm512b32_imm8_sae,
        VEX_Vpcmpeqd_ymm_ymm_ymmm256 => EVEX_Vpcmpeqd_kr_k1_zmm_zmmm512b32,
        VEX_Vpcmpgtd_ymm_ymm_ymmm256 => EVEX_Vpcmpgtd_kr_k1_zmm_zmmm512b32,
        VEX_Vblendvps_ymm_ymm_ymmm256_ymm => EVEX_Vblendmps_zmm_k1z_zmm_zmmm512b32,
        VEX_Vandps_ymm_ymm_ymmm256 => EVEX_Vandps_zmm_k1z_zmm_zmmm512b32,
        VEX_Vandnps_ymm_ymm_ymmm256 => EVEX_Vandnps_zmm_k1z_zmm_zmmm512b32,
        VEX_Vorps_ymm_ymm_ymmm256 => EVEX_Vorps_zmm_k1z_zmm_zmmm512b32,
        VEX_Vxorps_ymm_ymm_ymmm256 => EVEX_Vxorps_zmm_k1z_zmm_zmmm512b32,
        VEX_Vpaddd_ymm_ymm_ymmm256 => EVEX_Vpaddd_zmm_k1z_zmm_zmmm512b32,
        VEX_Vpsubd_ymm_ymm_ymmm256 => EVEX_Vpsubd_zmm_k1z_zmm_zmmm512b32,
        VEX_Vpmulld_ymm_ymm_ymmm256 => EVEX_Vpmulld_zmm_k1z_zmm_zmmm512b32,
        VEX_Vpsllvd_ymm_ymm_ymmm256 => EVEX_Vpsllvd_zmm_k1z_zmm_zmmm512b32,
        VEX_Vpsravd_ymm_ymm_ymmm256 => EVEX_Vpsravd_zmm_k1z_zmm_zmmm512b32,
        VEX_Vcvtdq2ps_ymm_ymmm256 => EVEX_Vcvtdq2ps_zmm_k1z_zmmm512b32_er,
        VEX_Vpermilps_ymm_ymmm256_imm8 => EVEX_Vpermilps_zmm_k1z_zmmm512b32_imm8,
        VEX_Vperm2f128_ymm_ymm_ymmm256_imm8 => EVEX_Vshuff32x4_zmm_k1z_zmm_zmmm512b32_imm8,
        VEX_Vmovups_ymm_ymmm256 => EVEX_Vmovups_zmm_k1z_zmmm512,
        VEX_Vbroadcastss_ymm_m32 => EVEX_Vbroadcastss_zmm_k1z_xmmm32,
        VEX_Vpmovzxbd_ymm_xmmm64 => EVEX_Vpmovzxbd_zmm_k1z_xmmm128,
        VEX_Vpbroadcastb_ymm_xmmm8 => EVEX_Vpbroadcastb_zmm_k1z_xmmm8,
        VEX_Vmovups_ymmm256_ymm => EVEX_Vmovups_zmmm512_k1z_zmm,
        VEX_Vmovss_m32_xmm => EVEX_Vmovss_m32_k1_xmm,
        // It narrows each lane to a byte by itself.
        VEX_Vmovq_xmmm64_xmm => EVEX_Vpmovdb_xmmm128_k1z_zmm,
        _ => unreachable!("{code:?} is not traced for AVX-512"),
    }
}
