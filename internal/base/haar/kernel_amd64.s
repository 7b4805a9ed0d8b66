#include "textflag.h"

#define LOAD(offset, s0, s1, s2) \
	VMOVUPD (offset)(DI), s0;    \
	VMOVUPD (offset+32)(DI), s1; \
	VMOVUPD (offset+64)(DI), s2

#define STORE(offset, s0, s1, s2) \
	VMOVUPD s0, (offset)(DI);    \
	VMOVUPD s1, (offset+32)(DI); \
	VMOVUPD s2, (offset+64)(DI)

// One element of a, times the row of b in Y12 to Y14.
#define ROW(element, s0, s1, s2) \
	VBROADCASTSD element, Y15; \
	VFMADD231PD  Y12, Y15, s0; \
	VFMADD231PD  Y13, Y15, s1; \
	VFMADD231PD  Y14, Y15, s2

// func mulAddTiles(c, a, b *float64, tiles, depth, aRowStride, aColStride, bStride int)
TEXT ·mulAddTiles(SB), NOSPLIT, $0-64
	MOVQ c+0(FP), DI
	MOVQ a+8(FP), SI
	MOVQ tiles+24(FP), DX
	MOVQ aRowStride+40(FP), R8
	MOVQ aColStride+48(FP), R9
	MOVQ bStride+56(FP), R10
	LEAQ (R8)(R8*2), R11

tile:
	LOAD(0, Y0, Y1, Y2)
	LOAD(96, Y3, Y4, Y5)
	LOAD(192, Y6, Y7, Y8)
	LOAD(288, Y9, Y10, Y11)
	MOVQ SI, AX
	MOVQ b+16(FP), BX
	MOVQ depth+32(FP), CX

	PCALIGN $32

step:
	VMOVUPD (BX), Y12
	VMOVUPD 32(BX), Y13
	VMOVUPD 64(BX), Y14
	ROW((AX), Y0, Y1, Y2)
	ROW((AX)(R8*1), Y3, Y4, Y5)
	ROW((AX)(R8*2), Y6, Y7, Y8)
	ROW((AX)(R11*1), Y9, Y10, Y11)
	ADDQ    R9, AX
	ADDQ    R10, BX
	DECQ    CX
	JNZ     step

	STORE(0, Y0, Y1, Y2)
	STORE(96, Y3, Y4, Y5)
	STORE(192, Y6, Y7, Y8)
	STORE(288, Y9, Y10, Y11)
	ADDQ $384, DI
	LEAQ (SI)(R8*4), SI
	DECQ DX
	JNZ  tile

	VZEROUPPER
	RET
