// What the matrix products of both tiers share. Their registers:
//
//	AX  the tile
//	BX  weights, moving along a panel        R10  the start of that panel
//	SI  the first row of src, moving         R9   its stride
//	DI  the first row of dst                 R8   its stride
//	CX  steps left in the panel              DX   panels left
//	R11 how far a float matrix's prefetching has gone

#define LOAD_TILE \
	MOVQ tile_dst(AX), DI;       \
	MOVQ tile_dstStride(AX), R8; \
	MOVQ tile_srcStride(AX), R9; \
	MOVQ tile_weights(AX), R10;  \
	XORL R11, R11;               \
	MOVQ tile_panels(AX), DX

#define START_PANEL \
	MOVQ R10, BX;          \
	MOVQ tile_src(AX), SI; \
	MOVQ tile_steps(AX), CX

// Prefetches a float column's worth from each of four places.
#define FETCH_COLUMNS(FETCH) \
	MOVQ (tile_fetch+0)(AX), R14;  FETCH; \
	MOVQ (tile_fetch+8)(AX), R14;  FETCH; \
	MOVQ (tile_fetch+16)(AX), R14; FETCH; \
	MOVQ (tile_fetch+24)(AX), R14; FETCH; \
	ADDQ tile_fetchStep(AX), R11

// The columns of a float panel: prefetching four, loading a vector of one, and its size.
#define FETCH_F16 FETCH_COLUMNS(PREFETCHT0 (R14)(R11*1))
#define FETCH_F32 FETCH_COLUMNS(PREFETCHT0 (R14)(R11*1); PREFETCHT0 64(R14)(R11*1))
#define LOAD_F16(row, w) VCVTPH2PS (2*row)(BX), w
#define LOAD_F32(row, w) VMOVUPS (4*row)(BX), w
#define COLUMN_F16 (2*const_PanelRows)
#define COLUMN_F32 (4*const_PanelRows)

// Quantised weights use R11 for the scales, and R14 and R15 for one and three times the distance between planes.
#define LOAD_PLANES \
	MOVQ tile_scales(AX), R11;      \
	MOVQ tile_planeStride(AX), R14; \
	LEAQ (R14)(R14*2), R15

#define PLANE_0 (BX)
#define PLANE_1 (BX)(R14*1)
#define PLANE_2 (BX)(R14*2)
#define PLANE_3 (BX)(R15*1)

#define FETCH_SCALES PREFETCHT0 (const_planeAhead/2)(R11)
#define FETCH_PLANES(at) \
	PREFETCHT0 (const_planeAhead+at) PLANE_0; \
	PREFETCHT0 (const_planeAhead+at) PLANE_1; \
	PREFETCHT0 (const_planeAhead+at) PLANE_2; \
	PREFETCHT0 (const_planeAhead+at) PLANE_3
