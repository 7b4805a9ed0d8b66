#include "textflag.h"

// One element of a, times the row of b in V24 to V29.
#define ROW(pointer, element, s0, s1, s2, s3, s4, s5) \
	VLD1R (pointer), [element.D2];    \
	ADD   R5, pointer;                \
	VFMLA V24.D2, element.D2, s0.D2;  \
	VFMLA V25.D2, element.D2, s1.D2;  \
	VFMLA V26.D2, element.D2, s2.D2;  \
	VFMLA V27.D2, element.D2, s3.D2;  \
	VFMLA V28.D2, element.D2, s4.D2;  \
	VFMLA V29.D2, element.D2, s5.D2

// func mulAddTiles(c, a, b *float64, tiles, depth, aRowStride, aColStride, bStride int)
TEXT ·mulAddTiles(SB), NOSPLIT, $0-64
	MOVD c+0(FP), R0
	MOVD a+8(FP), R1
	MOVD tiles+24(FP), R3
	MOVD aRowStride+40(FP), R4
	MOVD aColStride+48(FP), R5
	MOVD bStride+56(FP), R6

tile:
	MOVD   R0, R7
	VLD1.P 64(R7), [V0.D2, V1.D2, V2.D2, V3.D2]
	VLD1.P 64(R7), [V4.D2, V5.D2, V6.D2, V7.D2]
	VLD1.P 64(R7), [V8.D2, V9.D2, V10.D2, V11.D2]
	VLD1.P 64(R7), [V12.D2, V13.D2, V14.D2, V15.D2]
	VLD1.P 64(R7), [V16.D2, V17.D2, V18.D2, V19.D2]
	VLD1.P 64(R7), [V20.D2, V21.D2, V22.D2, V23.D2]
	MOVD   R1, R8
	ADD    R4, R8, R9
	ADD    R4, R9, R10
	ADD    R4, R10, R11
	ADD    R4, R11, R1
	MOVD   b+16(FP), R2
	MOVD   depth+32(FP), R7

step:
	FLDPQ (R2), (F24, F25)
	FLDPQ 32(R2), (F26, F27)
	FLDPQ 64(R2), (F28, F29)
	ADD   R6, R2
	ROW(R8, V30, V0, V1, V2, V3, V4, V5)
	ROW(R9, V31, V6, V7, V8, V9, V10, V11)
	ROW(R10, V30, V12, V13, V14, V15, V16, V17)
	ROW(R11, V31, V18, V19, V20, V21, V22, V23)
	SUBS  $1, R7
	BNE   step

	VST1.P [V0.D2, V1.D2, V2.D2, V3.D2], 64(R0)
	VST1.P [V4.D2, V5.D2, V6.D2, V7.D2], 64(R0)
	VST1.P [V8.D2, V9.D2, V10.D2, V11.D2], 64(R0)
	VST1.P [V12.D2, V13.D2, V14.D2, V15.D2], 64(R0)
	VST1.P [V16.D2, V17.D2, V18.D2, V19.D2], 64(R0)
	VST1.P [V20.D2, V21.D2, V22.D2, V23.D2], 64(R0)
	SUBS   $1, R3
	BNE    tile

	RET
