package mesh

import "fmt"

// Plain is the word for a state that people are shown. Programs get the State itself.
func (s State) Plain() string {
	switch s {
	case Frozen:
		return "offline"
	case Dead:
		return "broken"
	case Stale:
		return "outdated"
	}
	return string(s)
}

func describeState(state State) string {
	switch state {
	case Joining:
		return "joining: waiting for its first rotation"
	case Frozen:
		return "offline: the neighbour is silent, and the link is kept for its return"
	case Dead:
		return "broken: the neighbour has no epoch in common with this peer"
	case Stale:
		return "outdated: the neighbour has a later epoch, so this folder is a backup or a clone"
	}
	return string(state)
}

func describeStoreError(err error) string {
	return fmt.Sprintf("links cannot be saved, so they keep their present epochs; free some space or mend the disk: %v", err)
}

// known replaces a reason that this version does not know, which may be any text at all.
func (r Reason) known() Reason {
	if r.explain() == ReasonFailed.explain() {
		return ReasonFailed
	}
	return r
}

func (r Reason) explain() string {
	switch r {
	case ReasonBusy:
		return "the sponsor or its neighbour is busy"
	case ReasonFull:
		return "the neighbour has all the links that it can take"
	case ReasonLinked:
		return "the neighbour already has a link with the joiner in that direction"
	case ReasonNoLink:
		return "the sponsor has no live link to a new neighbour"
	case ReasonWrongStage:
		return "the joiner's grant does not name the sponsor's stage"
	case ReasonLease:
		return "a lease has lapsed or been revoked, and must be renewed by an entry"
	case ReasonStale:
		return "the request came from a backup or a clone"
	case ReasonUnproven:
		return "the joiner has not shown the last epoch of its erased link with that neighbour, so it may be an old copy"
	}
	return "the sponsor or its neighbour failed or did not answer"
}
