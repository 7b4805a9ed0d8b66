package diloco

const (
	// A holder with so many strikes is unpaid. It loses one for each good change.
	probation, maxStrikes = 2, 4
	onProbation           = "its recent changes did not agree with the others"
)

// A standing is how a holder's recent changes have fared. It decides pay, and never what is averaged.
type standing struct {
	// confirmed is the last round in which its change was accepted on its merits.
	confirmed int
	strikes   int
}

// review accepts a change that nothing could confirm, as when steps have become tiny, if its holder's recent ones were good.
// It refuses a good one among bad ones: in a round in which honest changes happen to oppose each other, a reversed one agrees.
func (s *standing) review(v Verdict, round int) Verdict {
	switch {
	case v.Accepted && s.strikes >= probation:
		s.strikes, v.Accepted, v.Why = s.strikes-1, false, onProbation
	case v.Accepted:
		*s = standing{confirmed: round}
	case v.Why == string(Unconfirmed) && s.confirmed > 0 && round-s.confirmed <= window:
		v.Accepted, v.Why = true, ""
	case v.Why == string(Disagrees) || v.Why == string(TooLong):
		s.confirmed, s.strikes = 0, min(s.strikes+1, maxStrikes)
	default:
		s.confirmed = 0
	}
	return v
}
