/*
 * Refresh of one blind stage, as package transform/refresh does it. spec/check runs this model.
 *
 * Entries keep nothing, so they are not processes here. Any number of them may know anything that
 * was ever true: an order, once it could be given, may arrive at any later time and any number of
 * times, or never. That covers their crashes, partitions, and dropping any holder at any moment.
 * Each step below is one write, so a holder may crash between any two, or find its disk full.
 *
 * Epoch 0 is the deal's. Each other one is a refresh of any earlier one, and its number gives its
 * place in the order. Seat 0 has two holders, and the other seats have one each.
 */
#define EPOCHS  3
#define HOLDERS 4

#define SEAT(h) ((h) % 3)
#define BIT(e)  (1 << (e))

byte from[EPOCHS];
/* Sets of epochs: each holder's shares and seeds, and those that each seat has ever reported. */
byte shares[HOLDERS] = 1, seeds[HOLDERS], reported[3] = 1;
/* The set of epochs that some holder has a wrong share of. Only holder 1 ever has one. */
byte wrong;

#define HAS(h, e)   (shares[h] & BIT(e))
#define SEED(h, e)  (seeds[h] & BIT(e))
#define RIGHT(h, e) (HAS(h, e) && !((h) == 1 && (wrong & BIT(e))))
#define REACHES(h, e) (RIGHT(h, e) || SEED(h, e) && RIGHT(h, from[e]))
#define KEPT(e) ((REACHES(0, e) || REACHES(3, e)) && REACHES(1, e) && REACHES(2, e))

#ifdef BUG_TWO_SEATS
#define MAY_COMMIT(e) (reported[0] & reported[1] & BIT(e))
#else
#define MAY_COMMIT(e) (reported[0] & reported[1] & reported[2] & BIT(e))
#endif

/* Holdings.before: what the commit of c spares. */
#define UNBUILT(h, e, c) ((e) >= (c) && SEED(h, e) && !HAS(h, e) && HAS(h, from[e]))
#ifdef BUG_ERASE_UNBUILT
#define KEEPS_SEED(h, e, c) (from[e] >= (c))
#define NEEDED(h, e, c) false
#else
#define KEEPS_SEED(h, e, c) (from[e] >= (c) || UNBUILT(h, e, c))
#define NEEDED(h, e, c) (from[1] == (e) && SEED(h, 1) && KEEPS_SEED(h, 1, c) || from[2] == (e) && SEED(h, 2) && KEEPS_SEED(h, 2, c))
#endif
#define ERASES_A_SEED(h, c) (SEED(h, 1) && !KEEPS_SEED(h, 1, c) || SEED(h, 2) && !KEEPS_SEED(h, 2, c))
#ifdef BUG_ERASE_RIVALS
#define IS_OLD(e, c) ((e) != (c))
#else
#define IS_OLD(e, c) ((e) < (c))
#endif

/* makeRoom: a share that can be built again, and from which none is to be built. */
#ifdef BUG_EVICT_ANY
#define IS_SPARE(h, e) ((e) > 0)
#else
#define IS_SPARE(h, e) (SEED(h, e) && HAS(h, from[e]) && !(SEED(h, 2) && from[2] == (e)))
#endif

#define SEAT_HAS(s, e) (RIGHT(s, e) || (s) == 0 && RIGHT(3, e))
#define HAS_SOURCE(h, e) (SEAT_HAS(SEAT(h), e) || SEAT_HAS(SEAT(h + 1), e) && SEAT_HAS(SEAT(h + 2), e))

inline save_share(h, e) {
	shares[h] = shares[h] | BIT(e);
	reported[SEAT(h)] = reported[SEAT(h)] | BIT(e)
}

inline erase_share(h, e) {
	shares[h] = shares[h] & ~BIT(e);
	wrong = (h == 1 -> wrong & ~BIT(e) : wrong)
}

inline holder_step(h, e, c) {
	if
	:: e > 0 && RIGHT(h, from[e]) && !HAS(h, e) -> seeds[h] = seeds[h] | BIT(e)
	:: SEED(h, e) && RIGHT(h, from[e]) && !HAS(h, e) -> save_share(h, e)
	/* A fetched share counts, and leaves its trial, only once it has passed the probes. */
	:: !HAS(h, e) && HAS_SOURCE(h, e) -> save_share(h, e)
#ifdef BUG_UNPROBED
	:: h == 1 && !HAS(h, e) && HAS_SOURCE(h, e) -> save_share(h, e); wrong = wrong | BIT(e)
#endif
#ifdef BUG_UNSYNCED
	:: SEED(h, e) && !HAS(h, e) -> seeds[h] = seeds[h] & ~BIT(e); reported[SEAT(h)] = reported[SEAT(h)] | BIT(e)
#endif
	:: HAS(h, e) && IS_SPARE(h, e) -> erase_share(h, e)
	:: MAY_COMMIT(c) && SEED(h, e) && !KEEPS_SEED(h, e, c) -> seeds[h] = seeds[h] & ~BIT(e)
	:: MAY_COMMIT(c) && !ERASES_A_SEED(h, c) && HAS(h, e) && IS_OLD(e, c) && !NEEDED(h, e, c) -> erase_share(h, e)
	:: else
	fi
}

active proctype stage() {
	byte h, e, c;

	/* The second refresh is a rival of the first, or follows it. */
	select (e : 0 .. 1);
	from[2] = e;
	do
	:: atomic {
		select (h : 0 .. 3);
		select (e : 0 .. 2);
		select (c : 1 .. 2);
		holder_step(h, e, c);
		h = 0; e = 0; c = 0;
		assert(KEPT(0) || KEPT(1) || KEPT(2));
#ifdef NEVER_REFRESHES
		assert(!(shares[0] == 4 && shares[1] == 4 && shares[2] == 4 && shares[3] == 4 && seeds[0] + seeds[1] + seeds[2] + seeds[3] == 0))
#endif
	}
	od
}
