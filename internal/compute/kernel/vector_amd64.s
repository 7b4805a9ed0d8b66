#include "go_asm.h"
#include "textflag.h"
#include "constants.h"

CONSTANT(magnitude, 0x7fffffff)
CONSTANT(sign, 0x80000000)
CONSTANT(biases, 0x80808080)

// Undoes the interleaving of two rounds of packing: the indices 0, 4, 1, 5, 2, 6, 3, 7.
DATA  unpack<>(SB)/8, $0x0703060205010400
GLOBL unpack<>(SB), RODATA|NOPTR, $8

// Combines the lanes of v with OP, and leaves the result in all of them.
#define REDUCE(OP, v, spare) \
	VPERM2F128 $1, v, v, spare; \
	OP         spare, v, v;     \
	VPERMILPS  $0x4e, v, spare; \
	OP         spare, v, v;     \
	VPERMILPS  $0xb1, v, spare; \
	OP         spare, v, v

// Magnitudes are compared as integers, where a NaN is the largest.
#define LOAD_BLOCK \
	VMOVUPS (SI), Y0;   VANDPS Y15, Y0, Y4; \
	VMOVUPS 32(SI), Y1; VANDPS Y15, Y1, Y5; \
	VMOVUPS 64(SI), Y2; VANDPS Y15, Y2, Y6; \
	VMOVUPS 96(SI), Y3; VANDPS Y15, Y3, Y7

#define ROUND(at, inverse, v) VMULPS at(SI), inverse, v; VCVTPS2DQ v, v

// Stores the quants, given an inverse scale for each half. Leaves in Y0 weightBias times the sum of each pair.
#define STORE_QUANTS(first, second) \
	ROUND(0, first, Y0);                  \
	ROUND(32, first, Y1);                 \
	ROUND(64, second, Y2);                \
	ROUND(96, second, Y3);                \
	VPACKSSDW  Y1, Y0, Y0;                \
	VPACKSSDW  Y3, Y2, Y2;                \
	VPACKSSWB  Y2, Y0, Y0;                \
	VPERMD     Y0, Y14, Y0;               \
	VMOVDQU    Y0, Block_quants(DI);      \
	VPMADDUBSW Y0, Y13, Y0

#define LOAD_QUANTISE \
	VBROADCASTSS magnitude<>(SB), Y15;    \
	VPMOVZXBD    unpack<>(SB), Y14;       \
	VBROADCASTSS biases<>(SB), Y13;       \
	VBROADCASTSS largestQuant<>(SB), Y12; \
	VBROADCASTSS leastPeak<>(SB), Y11;    \
	VPCMPEQD     Y10, Y10, Y10

#define NEXT_BLOCK(block) ADDQ $(4*const_BlockSize), SI; ADDQ $Block__size, DI; DECQ CX; JNZ block

// func quantiseVector(dst *Block, src *float32, blocks int)
TEXT ·quantiseVector(SB), NOSPLIT, $0-24
	MOVQ dst+0(FP), DI
	MOVQ src+8(FP), SI
	MOVQ blocks+16(FP), CX
	LOAD_QUANTISE

block:
	LOAD_BLOCK
	VPMAXSD  Y5, Y4, Y4
	VPMAXSD  Y7, Y6, Y6
	VPMAXSD  Y11, Y4, Y4
	VPMAXSD  Y6, Y4, Y4
	REDUCE(VPMAXSD, Y4, Y5)
	VDIVPS   Y4, Y12, Y5
	VDIVSS   X12, X4, X4
	VMOVSS   X4, Block_scale(DI)
	STORE_QUANTS(Y5, Y5)
	VPMADDWD Y10, Y0, Y0
	REDUCE(VPADDD, Y0, Y1)
	VMOVD    X0, Block_counter(DI)
	MOVQ     $0x10001, Block_halves(DI)
	MOVQ     $0x10001, (Block_halves+sets__size)(DI)
	NEXT_BLOCK(block)
	VZEROUPPER
	RET

CONSTANT(setWeight, 0.505)
CONSTANT(stepLevels, 256.0)
CONSTANT(largestValue, 520192.0) // 127 * stepLevels * stepUnit

// Raises peaks to the sizes of the sums of the pairs in v.
#define PAIRS(v, peaks) VPERMILPS $0xb1, v, Y8; VADDPS v, Y8, Y8; VANDPS Y15, Y8, Y8; VPMAXSD Y8, peaks, peaks

// Takes a half's values and their magnitudes. Leaves their peaks in p, and the sums of their sizes in q.
#define HALF(a, b, p, q) VPMAXSD p, q, Y9; VADDPS p, q, q; VMOVAPS Y9, p; PAIRS(a, p); PAIRS(b, p)

// Combines with OP what each set has in the two halves' vectors, into two lanes of the first.
#define SETS(OP, first, second) \
	VPERM2F128  $0x31, second, first, Y8; \
	VPERM2F128  $0x20, second, first, first; \
	OP          Y8, first, first;         \
	VPERMILPS   $0xb1, first, Y8;         \
	OP          Y8, first, first

// Stores a field of both halves' sets, from the bottom of each 128 bits.
#define STORE_SETS(y, x, field) VMOVD x, (Block_halves+field)(DI); VEXTRACTI128 $1, y, x; VMOVD x, (Block_halves+sets__size+field)(DI)

// One loop would be a single long chain of latencies, so there are three, in which blocks overlap.
// Between them, a vector with two lanes for each set waits in the place of the quants.
// func quantiseInStepsVector(dst *Block, src *float32, blocks int)
TEXT ·quantiseInStepsVector(SB), NOSPLIT, $0-24
	LOAD_QUANTISE
	MOVQ dst+0(FP), DI
	MOVQ src+8(FP), SI
	MOVQ blocks+16(FP), CX

peaks:
	LOAD_BLOCK
	HALF(Y0, Y1, Y4, Y5)
	HALF(Y2, Y3, Y6, Y7)
	SETS(VPMAXSD, Y4, Y6)
	SETS(VADDPS, Y5, Y7)
	VBROADCASTSS setWeight<>(SB), Y8
	VMULPS       Y8, Y5, Y5
	VPMAXSD      Y5, Y4, Y4
	VMOVUPS      Y4, Block_quants(DI)
	NEXT_BLOCK(peaks)
	MOVQ dst+0(FP), DI
	MOVQ src+8(FP), SI
	MOVQ blocks+16(FP), CX
	VBROADCASTSS stepLevels<>(SB), Y9

inverses:
	VMOVUPS      Block_quants(DI), Y4
	VPMAXSD      Y11, Y4, Y5
	REDUCE(VPMAXSD, Y5, Y8)
	VDIVPS       Y5, Y9, Y6              // the ratio
	VDIVSS       largestValue<>(SB), X5, X5
	VMOVSS       X5, Block_scale(DI)
	MOVL         $0, Block_counter(DI)
	VMULPS       Y6, Y4, Y4
	VCVTTPS2DQ   Y4, Y4
	VPSUBD       Y10, Y4, Y4             // the levels
	VCVTDQ2PS    Y4, Y5
	VMULPS       Y12, Y6, Y6
	VDIVPS       Y5, Y6, Y6
	VMOVUPS      Y6, Block_quants(DI)
	VPSLLD       $4, Y4, Y4
	VPACKSSDW    Y4, Y4, Y4
	VPSHUFLW     $0x08, Y4, Y4
	STORE_SETS(Y4, X4, sets_steps)
	NEXT_BLOCK(inverses)
	MOVQ dst+0(FP), DI
	MOVQ src+8(FP), SI
	MOVQ blocks+16(FP), CX

quants:
	VBROADCASTF128 Block_quants(DI), Y6
	VBROADCASTF128 (Block_quants+16)(DI), Y7
	STORE_QUANTS(Y6, Y7)
	VPSHUFD $0x4e, Y0, Y1
	VPADDW  Y1, Y0, Y0
	VPSHUFD $0xb1, Y0, Y1
	VPADDW  Y1, Y0, Y0
	VPSIGNW Y10, Y0, Y0
	STORE_SETS(Y0, X0, sets_counters)
	NEXT_BLOCK(quants)
	VZEROUPPER
	RET

// Steps AX through CX values.
#define NEXT(loop) ADDQ $const_Lanes, AX; CMPQ AX, CX; JLT loop

// func sumSquaresVector(src *float32, n int) float32
TEXT ·sumSquaresVector(SB), NOSPLIT, $0-20
	MOVQ   src+0(FP), SI
	MOVQ   n+8(FP), CX
	XORL   AX, AX
	VXORPS Y0, Y0, Y0

loop:
	VMOVUPS     (SI)(AX*4), Y1
	VFMADD231PS Y1, Y1, Y0
	NEXT(loop)
	REDUCE(VADDPS, Y0, Y1)
	VMOVSS      X0, ret+16(FP)
	VZEROUPPER
	RET

// func scaleVector(dst, src *float32, n int, factor float32)
TEXT ·scaleVector(SB), NOSPLIT, $0-28
	MOVQ         dst+0(FP), DI
	MOVQ         src+8(FP), SI
	MOVQ         n+16(FP), CX
	VBROADCASTSS factor+24(FP), Y0
	XORL         AX, AX

loop:
	VMULPS  (SI)(AX*4), Y0, Y1
	VMOVUPS Y1, (DI)(AX*4)
	NEXT(loop)
	VZEROUPPER
	RET

// func halveVector(dst *float16.Float16, src *float32, n int)
TEXT ·halveVector(SB), NOSPLIT, $0-24
	MOVQ         dst+0(FP), DI
	MOVQ         src+8(FP), SI
	MOVQ         n+16(FP), CX
	VBROADCASTSS largestHalf<>(SB), Y1
	VBROADCASTSS leastHalf<>(SB), Y2
	XORL         AX, AX

loop:
	// In this order of operands, a NaN stays one.
	VMINPS    (SI)(AX*4), Y1, Y0
	VMAXPS    Y0, Y2, Y0
	VCVTPS2PH $0, Y0, (DI)(AX*2)
	NEXT(loop)
	VZEROUPPER
	RET

#define LOAD_EXP \
	VBROADCASTSS expFloor<>(SB), Y6; \
	VBROADCASTSS log2E<>(SB), Y7;    \
	VBROADCASTSS ln2High<>(SB), Y8;  \
	VBROADCASTSS ln2Low<>(SB), Y9;   \
	VBROADCASTSS one<>(SB), Y10;     \
	VBROADCASTSS taylor2<>(SB), Y11; \
	VBROADCASTSS taylor3<>(SB), Y12; \
	VBROADCASTSS taylor4<>(SB), Y13; \
	VBROADCASTSS taylor5<>(SB), Y14; \
	VBROADCASTSS taylor6<>(SB), Y15

// Y1 = e^Y0, for Y0 up to expCeiling; Y0, Y2 and Y3 are lost. With Y0 = n ln 2 + r, a Taylor
// series gives e^r, and n is added to its exponent. Y3 masks what lies under expFloor.
#define EXP \
	VCMPPS       $5, Y6, Y0, Y3; \
	VMULPS       Y7, Y0, Y2;     \
	VCVTPS2DQ    Y2, Y2;         \
	VCVTDQ2PS    Y2, Y1;         \
	VFNMADD231PS Y8, Y1, Y0;     \
	VFNMADD231PS Y9, Y1, Y0;     \
	VMOVAPS      Y15, Y1;        \
	VFMADD213PS  Y14, Y0, Y1;    \
	VFMADD213PS  Y13, Y0, Y1;    \
	VFMADD213PS  Y12, Y0, Y1;    \
	VFMADD213PS  Y11, Y0, Y1;    \
	VFMADD213PS  Y10, Y0, Y1;    \
	VFMADD213PS  Y10, Y0, Y1;    \
	VPSLLD       $23, Y2, Y2;    \
	VPADDD       Y2, Y1, Y1;     \
	VANDPS       Y3, Y1, Y1

// func swigluVector(gate, up *float32, n int)
TEXT ·swigluVector(SB), NOSPLIT, $0-24
	MOVQ         gate+0(FP), DI
	MOVQ         up+8(FP), SI
	MOVQ         n+16(FP), CX
	LOAD_EXP
	VBROADCASTSS sign<>(SB), Y4
	VBROADCASTSS expCeiling<>(SB), Y5
	XORL         AX, AX

loop:
	VXORPS  (DI)(AX*4), Y4, Y0
	VMINPS  Y0, Y5, Y0
	EXP
	VADDPS  Y10, Y1, Y1
	VMOVUPS (DI)(AX*4), Y0
	VMULPS  (SI)(AX*4), Y0, Y0
	VDIVPS  Y1, Y0, Y0
	VMOVUPS Y0, (DI)(AX*4)
	NEXT(loop)
	VZEROUPPER
	RET

// func swigluBackwardVector(gate, up, gradient *float32, n int)
TEXT ·swigluBackwardVector(SB), NOSPLIT, $0-32
	MOVQ         gate+0(FP), DI
	MOVQ         up+8(FP), SI
	MOVQ         gradient+16(FP), DX
	MOVQ         n+24(FP), CX
	LOAD_EXP
	VBROADCASTSS sign<>(SB), Y4
	VBROADCASTSS gateLimit<>(SB), Y5
	XORL         AX, AX

loop:
	VXORPS      (DI)(AX*4), Y4, Y0
	VMINPS      Y0, Y5, Y0
	EXP
	VADDPS      Y10, Y1, Y1
	VDIVPS      Y1, Y10, Y1        // the sigmoid
	VMOVUPS     (DI)(AX*4), Y0
	VMULPS      (DX)(AX*4), Y1, Y2
	VSUBPS      Y1, Y10, Y1
	VFMADD213PS Y10, Y0, Y1        // 1 + gate (1 - sigmoid)
	VMULPS      (SI)(AX*4), Y2, Y3
	VMULPS      Y1, Y3, Y3
	VMULPS      Y0, Y2, Y2
	VMOVUPS     Y3, (DI)(AX*4)
	VMOVUPS     Y2, (SI)(AX*4)
	NEXT(loop)
	VZEROUPPER
	RET

// func softmaxVector(scores *float32, n int) (peak, sum float32)
TEXT ·softmaxVector(SB), NOSPLIT, $0-24
	MOVQ    scores+0(FP), DI
	MOVQ    n+8(FP), CX
	VMOVUPS (DI), Y4
	XORL    AX, AX

largest:
	VMAXPS (DI)(AX*4), Y4, Y4
	NEXT(largest)
	REDUCE(VMAXPS, Y4, Y0)
	LOAD_EXP
	VXORPS Y5, Y5, Y5
	XORL   AX, AX

loop:
	VMOVUPS (DI)(AX*4), Y0
	VSUBPS  Y4, Y0, Y0
	EXP
	VMOVUPS Y1, (DI)(AX*4)
	VADDPS  Y1, Y5, Y5
	NEXT(loop)
	REDUCE(VADDPS, Y5, Y0)
	VMOVSS  X4, peak+16(FP)
	VMOVSS  X5, sum+20(FP)
	VZEROUPPER
	RET
