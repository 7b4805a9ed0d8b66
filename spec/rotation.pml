/*
 * One link's rotation, as package transform does it. spec/check runs this model.
 *
 * A message, once sent, may be delivered at any later time and any number of times, or never.
 * Either end may crash or give up at any step. A save may succeed, fail, or reach the disk and
 * still report failure.
 *
 * Epoch 0 is the founding one. Every Accept draws a fresh key, so Accept number e makes epoch e,
 * and two ports fit together exactly when their epochs are equal.
 */
#define OFFERS  4
#define ACCEPTS 4
#define NONE    255

/* Upstream: its epoch in memory and on disk, and the attempt under way. */
byte up, up_disk, up_offer = NONE, up_next = NONE;
bool up_unsaved;

/* Downstream: its current and prepared epochs in memory and on disk, and the attempt under way. */
byte down, down_next = NONE, down_disk, down_disk_next = NONE, down_attempt = NONE;

/* Every message ever sent. */
byte offers, accepts;
byte offer_parent[OFFERS];
byte accept_offer[ACCEPTS + 1];
bool check_sent[ACCEPTS + 1], prepared_sent[ACCEPTS + 1];
bool holds_sent[ACCEPTS + 1];	/* a Keep, an Answer or an Offer from that epoch */

byte rotations, n;
bool saved;

inline save_up(epoch) {
	if
	:: up_disk = epoch; saved = true
	:: up_disk = epoch; saved = false
	:: saved = false
	fi;
	up_unsaved = !saved
}

inline save_down(current, next) {
	if
	:: down_disk = current; down_disk_next = next; saved = true
	:: down_disk = current; down_disk_next = next; saved = false
	:: saved = false
#ifdef BUG_UNSYNCED
	:: saved = true
#endif
	fi
}

inline up_abort() { up_offer = NONE; up_next = NONE }

inline start() {
	up_abort();
	saved = true;
#ifndef BUG_NO_RESAVE
	if :: up_unsaved -> save_up(up) :: else fi;
#endif
	if
	:: saved -> offer_parent[offers] = up; up_offer = offers; offers++; holds_sent[up] = true
	:: else
	fi
}

inline on_offer(o) {
	if
	:: offer_parent[o] == down && (down_attempt == NONE || accept_offer[down_attempt] != o) ->
		accepts++; accept_offer[accepts] = o; down_attempt = accepts
#ifdef BUG_DISCARD_ON_OFFER
		; down_next = NONE; save_down(down, NONE)
#endif
	:: else
	fi
}

inline on_accept(e) {
	if
	:: up_offer == accept_offer[e] && up_next == NONE -> up_next = e; check_sent[e] = true
	:: else
	fi
}

inline on_check(e) {
	if
	:: check_sent[e] && down_attempt == e ->
		down_attempt = NONE;
		save_down(down, e);
		if :: saved -> down_next = e; prepared_sent[e] = true :: else fi
	:: else
	fi
}

inline on_prepared(e) {
	if
	:: prepared_sent[e] && up_next == e ->
		up_abort();
		save_up(e);
		if :: saved -> up = e; holds_sent[e] = true; rotations++ :: else fi
	:: else
	fi
}

inline on_holds(e) {
	if
	:: holds_sent[e] && e == down_next ->
		down = e; down_next = NONE; down_attempt = NONE; save_down(e, NONE)
#ifdef BUG_DISCARD_ON_ANSWER
	:: holds_sent[e] && e == down -> down_next = NONE; save_down(e, NONE)
#endif
	:: else
	fi
}

inline choose(low, high) {
	n = low;
	do :: n < high -> n++ :: break od
}

active proctype link() {
	do
	:: atomic {
		if
		:: offers < OFFERS -> start()
		:: offers > 0 && accepts < ACCEPTS -> choose(0, offers - 1); on_offer(n)
		:: accepts > 0 -> choose(1, accepts); on_accept(n)
		:: accepts > 0 -> choose(1, accepts); on_check(n)
		:: accepts > 0 -> choose(1, accepts); on_prepared(n)
		:: choose(0, accepts); on_holds(n)
		:: holds_sent[up] = true
		:: up_abort()
		:: down_attempt = NONE
		:: save_up(up)
		:: save_down(down, down_next)
		:: up_abort(); up = up_disk; up_unsaved = false
		:: down_attempt = NONE; down = down_disk; down_next = down_disk_next
		fi;
		n = 0; saved = false;

		/* Whichever ends lose power, the link has an epoch in common. */
		assert(up == down || up == down_next);
		assert(up == down_disk || up == down_disk_next);
		assert(up_disk == down || up_disk == down_next);
		assert(up_disk == down_disk || up_disk == down_disk_next)
#ifdef NEVER_ROTATES
		/* This is meant to fail: it shows that the model can complete every rotation. */
		; assert(!(rotations == OFFERS && down == up && down_disk_next == NONE))
#endif
	}
	od
}
