// What the products of residues share in both tiers. Their registers:
//
//	AX  the residueTile
//	R10 the first row of w in use       R11 its stride, and R12 three times that
//	SI  the first token of x in use     R9  its stride
//	DI  that token's sums               R8  their stride
//	DX  tokens left                     R14 the next byte to prefetch

#define LOAD_RESIDUE_TILE \
	MOVQ residueTile_w(AX), R10;        \
	MOVQ residueTile_wStride(AX), R11;  \
	LEAQ (R11)(R11*2), R12;             \
	MOVQ residueTile_xStride(AX), R9;   \
	MOVQ residueTile_sumStride(AX), R8

#define FIRST_TOKEN \
	MOVQ residueTile_x(AX), SI;          \
	MOVQ residueTile_sums(AX), DI;       \
	MOVQ residueTile_tokens(AX), DX;     \
	MOVQ residueTile_fetchStart(AX), R14; \
	ADDQ R10, R14

// It counts rows and moves sums in the tile itself.
#define NEXT_STRIP(strip) \
	ADDQ R9, R10;                                \
	ADDQ $4, residueTile_sums(AX);               \
	DECQ residueTile_rows(AX);                   \
	JNZ  strip

// Four rows from BX.
#define ROW_0 (BX)
#define ROW_1 (BX)(R11*1)
#define ROW_2 (BX)(R11*2)
#define ROW_3 (BX)(R12*1)

#define FETCH_BANDS \
	PREFETCHT0 (R14);        PREFETCHT0 (R14)(R11*1); \
	PREFETCHT0 (R14)(R11*2); PREFETCHT0 (R14)(R12*1); \
	ADDQ       residueTile_fetchStep(AX), R14

// Leaves the sums of a to d in each 128-bit lane of a.
#define FOLD_FOUR(a, b, c, d, spare) \
	VPUNPCKHDQ  b, a, spare; VPUNPCKLDQ  b, a, a; VPADDD spare, a, a; \
	VPUNPCKHDQ  d, c, spare; VPUNPCKLDQ  d, c, c; VPADDD spare, c, c; \
	VPUNPCKHQDQ c, a, spare; VPUNPCKLQDQ c, a, a; VPADDD spare, a, a

// Stores a token's sum for each band, and moves on to the next token.
#define STORE_BANDS(v) \
	VMOVD   v, (DI);           VPEXTRD $1, v, (DI)(R8*1); LEAQ (DI)(R8*2), DI; \
	VPEXTRD $2, v, (DI);       VPEXTRD $3, v, (DI)(R8*1); LEAQ (DI)(R8*2), DI; \
	ADDQ    R9, SI

// Takes 32 columns of four rows, and moves BX past those. Each 32-bit lane of a to d gets a column.
// Their low halves have the first 16 in order, and their high halves the rest.
#define INTERLEAVE(a, b, c, d, spare1, spare2) \
	VMOVDQU    ROW_0, a;          VMOVDQU    ROW_2, c;          \
	VPUNPCKHBW ROW_1, a, spare1;  VPUNPCKLBW ROW_1, a, a;       \
	VPUNPCKHBW ROW_3, c, spare2;  VPUNPCKLBW ROW_3, c, c;       \
	VPUNPCKHWD c, a, b;           VPUNPCKLWD c, a, a;           \
	VPUNPCKHWD spare2, spare1, d; VPUNPCKLWD spare2, spare1, c; \
	LEAQ       (BX)(R11*4), BX

#define FETCH_STACK PREFETCHT1 (R14); PREFETCHT1 64(R14); ADDQ residueTile_fetchStep(AX), R14
