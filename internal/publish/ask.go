package publish

import "golang.org/x/sync/errgroup"

// So many holders are asked at once.
const maxAsking = 32

// askEach returns the answers of the holders for which ask succeeds, in the holders' order, and the first failure.
func askEach[Holder, Answer any](holders []Holder, ask func(Holder) (Answer, error)) (answers []Answer, _ error) {
	all := make([]*Answer, len(holders))
	var asking errgroup.Group
	asking.SetLimit(maxAsking)
	for i, holder := range holders {
		asking.Go(func() error {
			answer, err := ask(holder)
			if err == nil {
				all[i] = &answer
			}
			return err
		})
	}
	err := asking.Wait()
	for _, answer := range all {
		if answer != nil {
			answers = append(answers, *answer)
		}
	}
	return answers, err
}

// callEach returns the holders for which call succeeds, in order, and the first failure.
func callEach[Holder any](holders []Holder, call func(Holder) error) ([]Holder, error) {
	return askEach(holders, func(holder Holder) (Holder, error) { return holder, call(holder) })
}

// keepAnswering returns the holders for which answers is true, in order.
func keepAnswering[Holder any](holders []Holder, answers func(Holder) bool) []Holder {
	kept, _ := callEach(holders, func(holder Holder) error {
		if !answers(holder) {
			return errNoPeer
		}
		return nil
	})
	return kept
}
