#include "go_asm.h"
#include "textflag.h"
#include "neon_arm64.h"

// V30 holds the prime, and V31 its inverse as a float. The first quotient is within a few of the right one, and the second is exact.
#define REMAINDER(v) SCVTF_4S(4, v); FMUL_4S(4, 4, 31); FCVTNS_4S(4, 4); MLS_4S(v, 4, 30)
#define REDUCE(v) REMAINDER(v); REMAINDER(v)

// func reduceVector(dst *byte, values *int32, n int, prime int32)
TEXT ·reduceVector(SB), NOSPLIT, $0-28
	MOVD dst+0(FP), R0
	MOVD values+8(FP), R1
	MOVD n+16(FP), R3
	MOVW prime+24(FP), R4
	VDUP R4, V30.S4
	SCVTF_4S(31, 30)
	FMUL_4S(0, 31, 31)
	FDIV_4S(31, 31, 0)

step:
	LOAD_FOUR(0, 1, 0)
	REDUCE(0); REDUCE(1); REDUCE(2); REDUCE(3)
	UZP1_8H(0, 0, 1); UZP1_8H(2, 2, 3); UZP1_16B(0, 0, 2)
	FMOVQ.P F0, 16(R0)
	ADD     $64, R1
	SUB     $16, R3
	CBNZ    R3, step
	RET

// A saturated sum shows whether the true one is out of range, since the range ends before a byte's does.
// func addResiduesVector(dst, a, b *byte, n int, prime int32)
TEXT ·addResiduesVector(SB), NOSPLIT, $0-36
	MOVD dst+0(FP), R0
	MOVD a+8(FP), R1
	MOVD b+16(FP), R2
	MOVD n+24(FP), R3
	MOVW prime+32(FP), R4
	VDUP R4, V31.B16
	LSR  $1, R4
	VDUP R4, V30.B16
	NEG  R4, R4
	VDUP R4, V29.B16

step:
	FMOVQ.P 16(R1), F0
	FMOVQ.P 16(R2), F1
	SQADD_16B(2, 0, 1)
	ADD_16B(0, 0, 1)
	CMGT_16B(1, 2, 30)
	CMGT_16B(2, 29, 2)
	AND_16B(1, 1, 31)
	AND_16B(2, 2, 31)
	SUB_16B(0, 0, 1)
	ADD_16B(0, 0, 2)
	FMOVQ.P F0, 16(R0)
	SUB     $16, R3
	CBNZ    R3, step
	RET

// func topVector(values *byte, n int, half byte) byte
TEXT ·topVector(SB), NOSPLIT, $0-25
	MOVD  values+0(FP), R1
	MOVD  n+8(FP), R3
	MOVBU half+16(FP), R4
	VDUP  R4, V31.B16
	ZERO_16B(0)

step:
	LOAD_PAIR(1, 1, 0)
	ADD_16B(1, 1, 31)
	ADD_16B(2, 2, 31)
	UMAX_16B(1, 1, 2)
	UMAX_16B(0, 0, 1)
	ADD  $32, R1
	SUB  $32, R3
	CBNZ R3, step
	UMAXV_B(0, 0)
	VMOV V0.B[0], R4
	MOVB R4, ret+24(FP)
	RET

// A product gathers one bit from each of eight bytes into the highest.
// func siftVector(dst, src *byte, n int, prime int32, table *sieve) int
TEXT ·siftVector(SB), NOSPLIT, $0-48
	MOVD dst+0(FP), R0
	MOVD src+8(FP), R1
	MOVD n+16(FP), R3
	MOVW prime+24(FP), R4
	MOVD table+32(FP), R2
	VDUP R4, V31.B16
	LSR  $1, R4
	VDUP R4, V30.B16
	ADD  $sieve_counts, R2, R5
	MOVD $0x8040201008040201, R6
	MOVD $0x0101010101010101, R7

step:
	FMOVD.P 8(R1), F0
	CMHI_16B(1, 31, 0)
	SUB_16B(0, 0, 30)
	FMOVD   F1, R4
	AND     R6, R4
	MUL     R7, R4
	LSR     $56, R4
	FMOVD   (R2)(R4<<3), F1
	VTBL    V1.B8, [V0.B16], V0.B8
	FMOVD   F0, (R0)
	MOVBU   (R5)(R4), R4
	ADD     R4, R0
	SUB     $8, R3
	CBNZ    R3, step
	MOVD    dst+0(FP), R4
	SUB     R4, R0
	MOVD    R0, ret+40(FP)
	RET

// Widens the four integers of v to floats, in a and a+1.
#define WIDEN_INTEGERS(a, v) SXTL_2D(a, v); SXTL2_2D(a+1, v); SCVTF_2D(a, a); SCVTF_2D(a+1, a+1)
#define WIDEN_FLOATS(a, v) FCVTL_2D(a, v); FCVTL2_2D(a+1, v)

// V29 holds the term's weight, V30 the modulus and V31 its inverse.
#define ADD_TERM(sum, WIDEN, v) WIDEN(18, v); WIDEN_INTEGERS(20, 18); FMLA_2D(sum, 20, 29); FMLA_2D(sum+1, 21, 29)
#define CENTRE(sum) FMUL_2D(20, sum, 31); FRINTN_2D(20, 20); FMLS_2D(sum, 20, 30); FCVTNS_2D(sum, sum)
#define CENTRE_FOUR(d, sum) CENTRE(sum); CENTRE(sum+1); UZP1_4S(d, sum, sum+1)

// func combineVector(dst *int32, n int, terms *Term, count int, modulus, inverse float64)
TEXT ·combineVector(SB), NOSPLIT, $0-48
	MOVD  dst+0(FP), R0
	MOVD  n+8(FP), R3
	FMOVD modulus+32(FP), F30
	FMOVD inverse+40(FP), F31
	VDUP  V30.D[0], V30.D2
	VDUP  V31.D[0], V31.D2
	MOVD  ZR, R6

step:
	ZERO_FOUR(0); ZERO_FOUR(4)
	MOVD terms+16(FP), R2
	MOVD count+24(FP), R5

term:
	MOVD  Term_Residues(R2), R1
	FMOVD Term_Weight(R2), F29
	VDUP  V29.D[0], V29.D2
	LOAD_INDEXED(17, 1, 6)
	SXTL_8H(16, 17); SXTL2_8H(17, 17)
	ADD_TERM(0, SXTL_4S, 16); ADD_TERM(2, SXTL2_4S, 16)
	ADD_TERM(4, SXTL_4S, 17); ADD_TERM(6, SXTL2_4S, 17)
	ADD   $Term__size, R2
	SUB   $1, R5
	CBNZ  R5, term
	CENTRE_FOUR(0, 0); CENTRE_FOUR(1, 2); CENTRE_FOUR(2, 4); CENTRE_FOUR(3, 6)
	STORE_FOUR(0, 0, 0)
	ADD   $64, R0
	ADD   $16, R6
	CMP   R3, R6
	BLT   step
	RET

#define ADD_SQUARES(sum, v) WIDEN_FLOATS(20, v); FMLA_2D(sum, 20, 20); FMLA_2D(sum+1, 21, 21)

// func wideSquaresVector(lanes *[16]float64, values *float32, n int)
TEXT ·wideSquaresVector(SB), NOSPLIT, $0-24
	MOVD lanes+0(FP), R0
	MOVD values+8(FP), R1
	MOVD n+16(FP), R3
	ZERO_FOUR(0); ZERO_FOUR(4)

step:
	LOAD_FOUR(16, 1, 0)
	ADD_SQUARES(0, 16); ADD_SQUARES(2, 17); ADD_SQUARES(4, 18); ADD_SQUARES(6, 19)
	ADD  $64, R1
	SUB  $16, R3
	CBNZ R3, step
	STORE_FOUR(0, 0, 0); STORE_FOUR(4, 0, 64)
	RET

// func roundVector(dst *int32, values *float32, n int, scale float64) int64
TEXT ·roundVector(SB), NOSPLIT, $0-40
	MOVD  dst+0(FP), R0
	MOVD  values+8(FP), R1
	MOVD  n+16(FP), R3
	FMOVD scale+24(FP), F31
	VDUP  V31.D[0], V31.D2
	ZERO_16B(4); ZERO_16B(5)

step:
	FMOVQ.P 16(R1), F2
	WIDEN_FLOATS(0, 2)
	FMUL_2D(0, 0, 31); FMUL_2D(1, 1, 31)
	FCVTNS_2D(0, 0); FCVTNS_2D(1, 1)
	UZP1_4S(0, 0, 1)
	FMOVQ.P F0, 16(R0)
	SMLAL_2D(4, 0, 0); SMLAL2_2D(5, 0, 0)
	SUB     $4, R3
	CBNZ    R3, step
	VADD    V5.D2, V4.D2, V4.D2
	VMOV    V4.D[0], R4
	VMOV    V4.D[1], R5
	ADD     R5, R4
	MOVD    R4, ret+32(FP)
	RET

// func addScaledVector(dst *float32, values *int32, steps *float32, n int, step float64)
TEXT ·addScaledVector(SB), NOSPLIT, $0-40
	MOVD  dst+0(FP), R0
	MOVD  values+8(FP), R1
	MOVD  steps+16(FP), R2
	MOVD  n+24(FP), R3
	FMOVD step+32(FP), F31
	VDUP  V31.D[0], V31.D2

four:
	FMOVQ.P 16(R1), F4
	FMOVQ.P 16(R2), F5
	FMOVQ   (R0), F6
	WIDEN_INTEGERS(0, 4)
	WIDEN_FLOATS(2, 5)
	FMUL_2D(0, 0, 31); FMUL_2D(1, 1, 31)
	FMUL_2D(0, 0, 2); FMUL_2D(1, 1, 3)
	FCVTN_2S(0, 0); FCVTN2_4S(0, 1)
	FADD_4S(0, 0, 6)
	FMOVQ.P F0, 16(R0)
	SUB     $4, R3
	CBNZ    R3, four
	RET
