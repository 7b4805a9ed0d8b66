// NEON instructions, most of which Go's assembler lacks. Operands are in Arm's order, with the
// destination first. A register is its number, so that a macro can count from one to the next.
// The suffix is the destination's shape, and LANE takes 32-bit lane i of the last operand.

#define TWO(code, d, n) WORD $((code) | (n)<<5 | (d))
#define THREE(code, d, n, m) TWO((code) | (m)<<16, d, n)
#define BY_LANE(code, d, n, m, i) THREE((code) | ((i)&1)<<21 | ((i)>>1)<<11, d, n, m)

// Vectors v and v+1, or the first lane of v, at an offset from general register r.
#define LOAD_PAIR(v, r, at) TWO(0xad400000 | ((at)/16)<<15 | ((v)+1)<<10, v, r)
#define STORE_PAIR(v, r, at) TWO(0xad000000 | ((at)/16)<<15 | ((v)+1)<<10, v, r)
#define LOAD_FOUR(v, r, at) LOAD_PAIR(v, r, at); LOAD_PAIR((v)+2, r, (at)+32)
#define STORE_FOUR(v, r, at) STORE_PAIR(v, r, at); STORE_PAIR((v)+2, r, (at)+32)
#define LOAD_S(v, r, at) TWO(0xbd400000 | ((at)/4)<<10, v, r)
#define LOAD_S_ADVANCE(v, r) TWO(0xbc404400, v, r)

#define ZERO_16B(d) TWO(0x6f00e400, d, 0)
#define ZERO_FOUR(d) ZERO_16B(d); ZERO_16B((d)+1); ZERO_16B((d)+2); ZERO_16B((d)+3)
#define MOV_16B(d, n) THREE(0x4ea01c00, d, n, n)
#define AND_16B(d, n, m) THREE(0x4e201c00, d, n, m)
#define BIC_16B(d, n, m) THREE(0x4e601c00, d, n, m)
#define SHL_16B(d, n, bits) THREE(0x4f085400, d, n, bits)
#define SHL_4S(d, n, bits) THREE(0x4f205400, d, n, bits)
#define DUP_LANE(d, n, i) TWO(0x4e040400 | (i)<<19, d, n)
#define UZP1_8H(d, n, m) THREE(0x4e401800, d, n, m)
#define UZP1_16B(d, n, m) THREE(0x4e001800, d, n, m)

#define ADD_4S(d, n, m) THREE(0x4ea08400, d, n, m)
#define ADDP_8H(d, n, m) THREE(0x4e60bc00, d, n, m)
#define SMULL_8H(d, n, m) THREE(0x0e20c000, d, n, m)
#define SMULL2_8H(d, n, m) THREE(0x4e20c000, d, n, m)
#define SADALP_4S(d, n) TWO(0x4e606800, d, n)
#define SDOT_LANE(d, n, m, i) BY_LANE(0x4f80e000, d, n, m, i)

#define FABS_4S(d, n) TWO(0x4ea0f800, d, n)
#define FNEG_4S(d, n) TWO(0x6ea0f800, d, n)
#define FADD_4S(d, n, m) THREE(0x4e20d400, d, n, m)
#define FADDP_4S(d, n, m) THREE(0x6e20d400, d, n, m)
#define FSUB_4S(d, n, m) THREE(0x4ea0d400, d, n, m)
#define FMUL_4S(d, n, m) THREE(0x6e20dc00, d, n, m)
#define FDIV_4S(d, n, m) THREE(0x6e20fc00, d, n, m)
#define FMLA_4S(d, n, m) THREE(0x4e20cc00, d, n, m)
#define FMLS_4S(d, n, m) THREE(0x4ea0cc00, d, n, m)
#define FMAX_4S(d, n, m) THREE(0x4e20f400, d, n, m)
#define FMIN_4S(d, n, m) THREE(0x4ea0f400, d, n, m)
#define FCMGT_4S(d, n, m) THREE(0x6ea0e400, d, n, m)
#define FMAXV_S(d, n) TWO(0x6e30f800, d, n)
#define FMUL_LANE(d, n, m, i) BY_LANE(0x4f809000, d, n, m, i)
#define FMLA_LANE(d, n, m, i) BY_LANE(0x4f801000, d, n, m, i)

#define SCVTF_4S(d, n) TWO(0x4e21d800, d, n)
#define SCVTF_SIXTEENTHS_4S(d, n) TWO(0x4f3ce400, d, n)
#define FCVTNS_4S(d, n) TWO(0x4e21a800, d, n)
#define FCVTL_4S(d, n) TWO(0x0e217800, d, n)
#define FCVTL2_4S(d, n) TWO(0x4e217800, d, n)
#define FCVTN_4H(d, n) TWO(0x0e216800, d, n)
#define FCVTN2_8H(d, n) TWO(0x4e216800, d, n)

// Sixteen f16 numbers, widened into vectors v to v+3.
#define LOAD_HALVES(v, r, at) \
	LOAD_PAIR((v)+2, r, at);                        \
	FCVTL_4S(v, (v)+2);     FCVTL2_4S((v)+1, (v)+2); \
	FCVTL_4S((v)+2, (v)+3); FCVTL2_4S((v)+3, (v)+3)
