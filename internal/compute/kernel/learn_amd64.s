#include "go_asm.h"
#include "textflag.h"

// Steps AX through CX values.
#define NEXT(loop) ADDQ $const_Lanes, AX; CMPQ AX, CX; JLT loop

// func addVector(dst, src *float32, n int)
TEXT ·addVector(SB), NOSPLIT, $0-24
	MOVQ dst+0(FP), DI
	MOVQ src+8(FP), SI
	MOVQ n+16(FP), CX
	XORL AX, AX

loop:
	VMOVUPS (DI)(AX*4), Y0
	VADDPS  (SI)(AX*4), Y0, Y0
	VMOVUPS Y0, (DI)(AX*4)
	NEXT(loop)
	VZEROUPPER
	RET

// func dotVector(a, b *float32, n int) float32
TEXT ·dotVector(SB), NOSPLIT, $0-28
	MOVQ   a+0(FP), DI
	MOVQ   b+8(FP), SI
	MOVQ   n+16(FP), CX
	XORL   AX, AX
	VXORPS Y0, Y0, Y0

loop:
	VMOVUPS      (DI)(AX*4), Y1
	VFMADD231PS  (SI)(AX*4), Y1, Y0
	NEXT(loop)
	VEXTRACTF128 $1, Y0, X1
	VADDPS       X1, X0, X0
	VHADDPS      X0, X0, X0
	VHADDPS      X0, X0, X0
	VMOVSS       X0, ret+24(FP)
	VZEROUPPER
	RET

// func pullVector(dst, src *float32, n int, pull, scale float32)
TEXT ·pullVector(SB), NOSPLIT, $0-32
	MOVQ         dst+0(FP), DI
	MOVQ         src+8(FP), SI
	MOVQ         n+16(FP), CX
	VBROADCASTSS pull+24(FP), Y1
	VBROADCASTSS scale+28(FP), Y2
	XORL         AX, AX

loop:
	VMOVUPS      (DI)(AX*4), Y0
	VFNMADD231PS (SI)(AX*4), Y1, Y0
	VMULPS       Y2, Y0, Y0
	VMOVUPS      Y0, (DI)(AX*4)
	NEXT(loop)
	VZEROUPPER
	RET

// func softmaxBackwardVector(gradient, weights *float32, n int, mean, scale float32)
TEXT ·softmaxBackwardVector(SB), NOSPLIT, $0-32
	MOVQ         gradient+0(FP), DI
	MOVQ         weights+8(FP), SI
	MOVQ         n+16(FP), CX
	VBROADCASTSS mean+24(FP), Y1
	VBROADCASTSS scale+28(FP), Y2
	XORL         AX, AX

loop:
	VMOVUPS (DI)(AX*4), Y0
	VSUBPS  Y1, Y0, Y0
	VMULPS  (SI)(AX*4), Y0, Y0
	VMULPS  Y2, Y0, Y0
	VMOVUPS Y0, (DI)(AX*4)
	NEXT(loop)
	VZEROUPPER
	RET

// Takes four columns of eight rows, of which low is the first and high the fifth, to four rows of dst.
// R9 and R11 are one and three times the stride of src, and R8 and R10 those of dst.
#define TURN(low, high, at) \
	VMOVUPS     (low), X0;                  \
	VMOVUPS     (low)(R9*1), X1;            \
	VMOVUPS     (low)(R9*2), X2;            \
	VMOVUPS     (low)(R11*1), X3;           \
	VINSERTF128 $1, (high), Y0, Y0;         \
	VINSERTF128 $1, (high)(R9*1), Y1, Y1;   \
	VINSERTF128 $1, (high)(R9*2), Y2, Y2;   \
	VINSERTF128 $1, (high)(R11*1), Y3, Y3;  \
	VUNPCKLPS   Y1, Y0, Y4;                 \
	VUNPCKHPS   Y1, Y0, Y5;                 \
	VUNPCKLPS   Y3, Y2, Y6;                 \
	VUNPCKHPS   Y3, Y2, Y7;                 \
	VUNPCKLPD   Y6, Y4, Y0;                 \
	VUNPCKHPD   Y6, Y4, Y1;                 \
	VUNPCKLPD   Y7, Y5, Y2;                 \
	VUNPCKHPD   Y7, Y5, Y3;                 \
	VMOVUPS     Y0, at(DI);                 \
	VMOVUPS     Y1, at(DI)(R8*1);           \
	VMOVUPS     Y2, at(DI)(R8*2);           \
	VMOVUPS     Y3, at(DI)(R10*1);          \
	ADDQ        $16, low;                   \
	ADDQ        $16, high

// func transposeVector(dst *float32, dstStride int, src *float32, srcStride, n int)
TEXT ·transposeVector(SB), NOSPLIT, $0-40
	MOVQ dst+0(FP), DI
	MOVQ dstStride+8(FP), R8
	MOVQ src+16(FP), SI
	MOVQ srcStride+24(FP), R9
	MOVQ n+32(FP), CX
	SHLQ $2, R8
	SHLQ $2, R9
	LEAQ (R8)(R8*2), R10
	LEAQ (R9)(R9*2), R11
	LEAQ (SI)(R9*4), AX
	LEAQ (AX)(R9*4), BX
	LEAQ (BX)(R9*4), DX

loop:
	TURN(SI, AX, 0)
	TURN(BX, DX, 32)
	LEAQ (DI)(R8*4), DI
	SUBQ $4, CX
	JGT  loop
	VZEROUPPER
	RET

// func adamVector(f *AdamFactors, values, gradient, mean, square *float32, n int, least float32)
TEXT ·adamVector(SB), NOSPLIT, $0-52
	MOVQ         f+0(FP), AX
	MOVQ         values+8(FP), DI
	MOVQ         gradient+16(FP), SI
	MOVQ         mean+24(FP), BX
	MOVQ         square+32(FP), DX
	MOVQ         n+40(FP), CX
	VBROADCASTSS least+48(FP), Y5
	VPCMPEQD     Y6, Y6, Y6
	VPSRLD       $1, Y6, Y6                  // all but the sign
	VBROADCASTSS AdamFactors_Scale(AX), Y7
	VBROADCASTSS AdamFactors_Beta1(AX), Y8
	VBROADCASTSS AdamFactors_Rest1(AX), Y9
	VBROADCASTSS AdamFactors_Beta2(AX), Y10
	VBROADCASTSS AdamFactors_Rest2(AX), Y11
	VBROADCASTSS AdamFactors_Keep(AX), Y12
	VBROADCASTSS AdamFactors_Stride(AX), Y13
	VBROADCASTSS AdamFactors_Unbias(AX), Y14
	VBROADCASTSS AdamFactors_Epsilon(AX), Y15
	XORL         AX, AX

loop:
	VMULPS      (SI)(AX*4), Y7, Y0
	VMULPS      (BX)(AX*4), Y8, Y1
	VFMADD231PS Y9, Y0, Y1
	VMULPS      (DX)(AX*4), Y10, Y2
	VMULPS      Y11, Y0, Y3
	VFMADD231PS Y3, Y0, Y2
	VANDPS      Y6, Y1, Y3
	VCMPPS      $5, Y5, Y3, Y3      // not less, which a NaN is too
	VANDPS      Y3, Y1, Y1
	VCMPPS      $5, Y5, Y2, Y3
	VANDPS      Y3, Y2, Y2
	VMOVUPS     Y1, (BX)(AX*4)
	VMOVUPS     Y2, (DX)(AX*4)
	VSQRTPS     Y2, Y2
	VFMADD213PS Y15, Y14, Y2
	VMULPS      Y13, Y1, Y1
	VDIVPS      Y2, Y1, Y1
	VFMSUB231PS (DI)(AX*4), Y12, Y1
	VMOVUPS     Y1, (DI)(AX*4)
	NEXT(loop)
	VZEROUPPER
	RET

// func peakVector(values *float32, n int) uint32
TEXT ·peakVector(SB), NOSPLIT, $0-20
	MOVQ  values+0(FP), SI
	MOVQ  n+8(FP), CX
	XORL  AX, AX
	VPXOR Y0, Y0, Y0

loop:
	VMOVDQU      (SI)(AX*4), Y1
	VPSLLD       $1, Y1, Y1     // drops the sign
	VPMAXUD      Y1, Y0, Y0
	NEXT(loop)
	VEXTRACTI128 $1, Y0, X1
	VPMAXUD      X1, X0, X0
	VPSHUFD      $0x4e, X0, X1
	VPMAXUD      X1, X0, X0
	VPSHUFD      $0xb1, X0, X1
	VPMAXUD      X1, X0, X0
	VMOVD        X0, AX
	SHRL         $1, AX
	MOVL         AX, ret+16(FP)
	VZEROUPPER
	RET

// func encodeHalvesVector(dst *byte, src *float32, n int, scale float32)
TEXT ·encodeHalvesVector(SB), NOSPLIT, $0-28
	MOVQ         dst+0(FP), DI
	MOVQ         src+8(FP), SI
	MOVQ         n+16(FP), CX
	VBROADCASTSS scale+24(FP), Y1
	XORL         AX, AX

loop:
	VMULPS    (SI)(AX*4), Y1, Y0
	VCVTPS2PH $0, Y0, (DI)(AX*2)
	NEXT(loop)
	VZEROUPPER
	RET

// func decodeHalvesVector(dst *float32, src *byte, n int, scale float32)
TEXT ·decodeHalvesVector(SB), NOSPLIT, $0-28
	MOVQ         dst+0(FP), DI
	MOVQ         src+8(FP), SI
	MOVQ         n+16(FP), CX
	VBROADCASTSS scale+24(FP), Y1
	XORL         AX, AX

loop:
	VCVTPH2PS (SI)(AX*2), Y0
	VMULPS    Y1, Y0, Y0
	VMOVUPS   Y0, (DI)(AX*4)
	NEXT(loop)
	VZEROUPPER
	RET

// func rotateHalvesVector(a, b, cos, sin *float32, n int, direction float32)
TEXT ·rotateHalvesVector(SB), NOSPLIT, $0-44
	MOVQ         a+0(FP), DI
	MOVQ         b+8(FP), SI
	MOVQ         cos+16(FP), BX
	MOVQ         sin+24(FP), DX
	MOVQ         n+32(FP), CX
	VBROADCASTSS direction+40(FP), Y6
	XORL         AX, AX

loop:
	VMOVUPS (BX)(AX*4), Y0
	VMULPS  (DX)(AX*4), Y6, Y1
	VMULPS  (DI)(AX*4), Y0, Y2
	VMULPS  (SI)(AX*4), Y1, Y3
	VMULPS  (DI)(AX*4), Y1, Y4
	VMULPS  (SI)(AX*4), Y0, Y5
	VSUBPS  Y3, Y2, Y2
	VADDPS  Y5, Y4, Y4
	VMOVUPS Y2, (DI)(AX*4)
	VMOVUPS Y4, (SI)(AX*4)
	NEXT(loop)
	VZEROUPPER
	RET

// Loads the numbers of four pairs, each twice over.
#define TWICE(numbers, v) VPMOVZXDQ (numbers)(AX*2), v; VMOVSLDUP v, v

// func rotateNeighboursVector(pairs, cos, sin *float32, n int, direction float32)
TEXT ·rotateNeighboursVector(SB), NOSPLIT, $0-36
	MOVQ         pairs+0(FP), DI
	MOVQ         cos+8(FP), BX
	MOVQ         sin+16(FP), DX
	MOVQ         n+24(FP), CX
	VBROADCASTSS direction+32(FP), Y6
	XORL         AX, AX

loop:
	TWICE(BX, Y0)
	TWICE(DX, Y1)
	VMULPS    Y6, Y1, Y1
	VPERMILPS $0xb1, (DI)(AX*4), Y2
	VMULPS    (DI)(AX*4), Y0, Y0
	VMULPS    Y2, Y1, Y1
	VADDSUBPS Y1, Y0, Y0
	VMOVUPS   Y0, (DI)(AX*4)
	NEXT(loop)
	VZEROUPPER
	RET

// func skipVector(values *float32, n int, ceiling float32) int
TEXT ·skipVector(SB), NOSPLIT, $0-32
	MOVQ         values+0(FP), SI
	MOVQ         n+8(FP), CX
	VBROADCASTSS ceiling+16(FP), Y0
	XORL         AX, AX

loop:
	VCMPPS  $1, (SI)(AX*4), Y0, Y1
	VTESTPS Y1, Y1
	JNZ     found
	NEXT(loop)

found:
	MOVQ AX, ret+24(FP)
	VZEROUPPER
	RET
