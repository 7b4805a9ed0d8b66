#include "go_asm.h"
#include "textflag.h"
#include "constants.h"
#include "neon_arm64.h"

#define SPREAD(name, v) MOVD $name<>(SB), R4; VLD1R (R4), [v.S4]

// Steps through R3 values, Lanes at a time: two vectors. R0, R1 and R2 point to them.
#define NEXT(loop) ADD $32, R0; ADD $32, R1; ADD $32, R2; SUB $const_Lanes, R3; CBNZ R3, loop

// Adds up the lanes of a and b in the first lane of a.
#define TOTAL(a, b) FADD_4S(a, a, b); FADDP_4S(a, a, a); FADDP_4S(a, a, a)

// Raises V16 to cover the values of v to v+3.
#define PEAK(v) \
	FABS_4S(8, v); FABS_4S(9, v+1); FABS_4S(10, v+2); FABS_4S(11, v+3); \
	FMAX_4S(8, 8, 9); FMAX_4S(10, 10, 11);                              \
	FMAX_4S(8, 8, 10); FMAX_4S(16, 16, 8)

#define ROUND(v) FMUL_LANE(v, v, 17, 0); FCVTNS_4S(v, v)

// Rounds v to v+3 into the bytes of d.
#define PACK(d, v) \
	ROUND(v); ROUND(v+1); ROUND(v+2); ROUND(v+3);       \
	UZP1_8H(v, v, v+1); UZP1_8H(v+2, v+2, v+3); UZP1_16B(d, v, v+2)

#define LOAD_EXP \
	SPREAD(expFloor, V22); \
	SPREAD(log2E, V23);    \
	SPREAD(ln2High, V24);  \
	SPREAD(ln2Low, V25);   \
	SPREAD(one, V26);      \
	SPREAD(taylor2, V27);  \
	SPREAD(taylor3, V28);  \
	SPREAD(taylor4, V29);  \
	SPREAD(taylor5, V30);  \
	SPREAD(taylor6, V31)

#define HORNER(d, term, n, x) MOV_16B(d, term); FMLA_4S(d, n, x)

// Replaces x, up to expCeiling, by e^x; V16 to V19 are lost. With x = n ln 2 + r, a Taylor series
// gives e^r, and n is added to its exponent. V16 marks what lies under expFloor.
#define EXP(x) \
	FCMGT_4S(16, 22, x);                          \
	FMUL_4S(17, x, 23);                           \
	FCVTNS_4S(17, 17);                            \
	SCVTF_4S(18, 17);                             \
	FMLS_4S(x, 18, 24);                           \
	FMLS_4S(x, 18, 25);                           \
	HORNER(18, 30, 31, x); HORNER(19, 29, 18, x); \
	HORNER(18, 28, 19, x); HORNER(19, 27, 18, x); \
	HORNER(18, 26, 19, x); HORNER(19, 26, 18, x); \
	SHL_4S(17, 17, 23);                           \
	ADD_4S(x, 19, 17);                            \
	BIC_16B(x, x, 16)

// d = 1 + e^-gate, with -gate held to at most V21.
#define ONE_PLUS_EXP(d, gate) FNEG_4S(d, gate); FMIN_4S(d, d, 21); EXP(d); FADD_4S(d, d, 26)

// Both take half i of the gates in V0 and V1, and of up in V2 and V3. The gradient is in V4 and V5.
#define SWIGLU(i) ONE_PLUS_EXP(6, i); FMUL_4S(i, i, 2+i); FDIV_4S(i, i, 6)

// V6 is the sigmoid, and V7 is 1 + gate (1 - sigmoid).
#define SWIGLU_BACKWARD(i) \
	ONE_PLUS_EXP(6, i);   \
	FDIV_4S(6, 26, 6);    \
	FMUL_4S(4+i, 4+i, 6); \
	FSUB_4S(6, 26, 6);    \
	HORNER(7, 26, 6, i);  \
	FMUL_4S(6, 4+i, 2+i); \
	FMUL_4S(2+i, 4+i, i); \
	FMUL_4S(i, 6, 7)

// func quantiseVector(dst *Block, src *float32, blocks int)
TEXT ·quantiseVector(SB), NOSPLIT, $0-24
	MOVD dst+0(FP), R0
	MOVD src+8(FP), R1
	MOVD blocks+16(FP), R3
	MOVD $0x10001, R5 // steps of 1
	SPREAD(largestQuant, V30)
	SPREAD(leastPeak, V29)

block:
	LOAD_FOUR(0, 1, 0)
	LOAD_FOUR(4, 1, 64)
	MOV_16B(16, 29)
	PEAK(0)
	PEAK(4)
	FMAXV_S(16, 16)
	FDIVS F16, F30, F17
	FDIVS F30, F16, F16
	FMOVS F16, Block_scale(R0)
	PACK(8, 0)
	PACK(9, 4)
	STORE_PAIR(8, 0, Block_quants)

	// Weights have no bias here, so there is none to cancel.
	STP  (R5, R5), Block_halves(R0)
	MOVW ZR, Block_counter(R0)

	ADD  $(4*const_BlockSize), R1
	ADD  $Block__size, R0
	SUB  $1, R3
	CBNZ R3, block
	RET

// func sumSquaresVector(src *float32, n int) float32
TEXT ·sumSquaresVector(SB), NOSPLIT, $0-20
	MOVD src+0(FP), R0
	MOVD n+8(FP), R3
	ZERO_16B(2)
	ZERO_16B(3)

loop:
	LOAD_PAIR(0, 0, 0)
	FMLA_4S(2, 0, 0)
	FMLA_4S(3, 1, 1)
	NEXT(loop)
	TOTAL(2, 3)
	FMOVS F2, ret+16(FP)
	RET

// func scaleVector(dst, src *float32, n int, factor float32)
TEXT ·scaleVector(SB), NOSPLIT, $0-28
	MOVD  dst+0(FP), R0
	MOVD  src+8(FP), R1
	MOVD  n+16(FP), R3
	FMOVS factor+24(FP), F2

loop:
	LOAD_PAIR(0, 1, 0)
	FMUL_LANE(0, 0, 2, 0)
	FMUL_LANE(1, 1, 2, 0)
	STORE_PAIR(0, 0, 0)
	NEXT(loop)
	RET

// func halveVector(dst *float16.Float16, src *float32, n int)
TEXT ·halveVector(SB), NOSPLIT, $0-24
	MOVD dst+0(FP), R5
	MOVD src+8(FP), R1
	MOVD n+16(FP), R3
	SPREAD(largestHalf, V2)
	SPREAD(leastHalf, V3)

loop:
	LOAD_PAIR(0, 1, 0)
	FMIN_4S(0, 0, 2)
	FMIN_4S(1, 1, 2)
	FMAX_4S(0, 0, 3)
	FMAX_4S(1, 1, 3)
	FCVTN_4H(0, 0)
	FCVTN2_8H(0, 1)
	VST1.P [V0.H8], 16(R5)
	NEXT(loop)
	RET

// func swigluVector(gate, up *float32, n int)
TEXT ·swigluVector(SB), NOSPLIT, $0-24
	MOVD gate+0(FP), R0
	MOVD up+8(FP), R1
	MOVD n+16(FP), R3
	LOAD_EXP
	SPREAD(expCeiling, V21)

loop:
	LOAD_PAIR(0, 0, 0)
	LOAD_PAIR(2, 1, 0)
	SWIGLU(0)
	SWIGLU(1)
	STORE_PAIR(0, 0, 0)
	NEXT(loop)
	RET

// func swigluBackwardVector(gate, up, gradient *float32, n int)
TEXT ·swigluBackwardVector(SB), NOSPLIT, $0-32
	MOVD gate+0(FP), R0
	MOVD up+8(FP), R1
	MOVD gradient+16(FP), R2
	MOVD n+24(FP), R3
	LOAD_EXP
	SPREAD(gateLimit, V21)

loop:
	LOAD_PAIR(0, 0, 0)
	LOAD_PAIR(2, 1, 0)
	LOAD_PAIR(4, 2, 0)
	SWIGLU_BACKWARD(0)
	SWIGLU_BACKWARD(1)
	STORE_PAIR(0, 0, 0)
	STORE_PAIR(2, 1, 0)
	NEXT(loop)
	RET

// func softmaxVector(scores *float32, n int) (peak, sum float32)
TEXT ·softmaxVector(SB), NOSPLIT, $0-24
	MOVD scores+0(FP), R0
	MOVD n+8(FP), R3
	LOAD_PAIR(2, 0, 0)

largest:
	LOAD_PAIR(0, 0, 0)
	FMAX_4S(2, 2, 0)
	FMAX_4S(3, 3, 1)
	NEXT(largest)
	FMAX_4S(2, 2, 3)
	FMAXV_S(2, 2)
	DUP_LANE(2, 2, 0)
	MOVD scores+0(FP), R0
	MOVD n+8(FP), R3
	LOAD_EXP
	ZERO_16B(4)
	ZERO_16B(5)

loop:
	LOAD_PAIR(0, 0, 0)
	FSUB_4S(0, 0, 2)
	FSUB_4S(1, 1, 2)
	EXP(0)
	EXP(1)
	STORE_PAIR(0, 0, 0)
	FADD_4S(4, 4, 0)
	FADD_4S(5, 5, 1)
	NEXT(loop)
	TOTAL(4, 5)
	FMOVS F2, peak+16(FP)
	FMOVS F4, sum+20(FP)
	RET
