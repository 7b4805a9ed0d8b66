package record

import "testing"

func trained(entry, holder string, tokens, layers uint64) *Record {
	from := signer(entry)
	total := must(from.Training(Training{Holder: signer(holder).Statement.Peer, Trained: Trained{tokens, tokens * layers}}))
	return &Record{Entry: from.Statement, Proof: []byte(entry), Training: total}
}

func TestSharesOfTrainingSumEntriesAndOperators(t *testing.T) {
	board := newBoard()
	for _, r := range []*Record{
		trained("entry", "a1", 20, 2), trained("entry", "a1", 5, 2), trained("entry2", "a1", 5, 2), trained("entry", "a2", 25, 1),
		trained("entry", "nameless", 15, 1), trained("entry", "other", 10, 1), paid("entry", "server", 1000), paid("entry", "a1", 1000),
	} {
		must(board.Merge(r))
	}
	rows := Tally(board.Records())
	for i, row := range rows {
		if row.Peer == signer("a1").Statement.Peer || row.Peer == signer("a2").Statement.Peer {
			rows[i].Operator = "ada"
		}
	}
	shares := Shares(rows)
	if len(shares) != 3 || shares[0].Operator != "ada" || len(shares[0].Peers) != 2 || shares[0].Tokens != 50 ||
		shares[0].Share != 0.75 || shares[1].Share != 0.15 || shares[2].Share != 0.1 {
		t.Errorf("the shares are %+v", shares)
	}
}

func TestATotalOfTrainingCannotBeChanged(t *testing.T) {
	for name, change := range map[string]func(*Record){
		"tokens":   func(r *Record) { r.Training.Tokens++ },
		"layers":   func(r *Record) { r.Training.LayerTokens++ },
		"holder":   func(r *Record) { r.Training.Holder = signer("thief").Statement.Peer },
		"entry":    func(r *Record) { r.Entry, r.Proof = signer("entry2").Statement, []byte("entry2") },
		"a flag":   func(r *Record) { r.Flag = flagged("entry", "a", "bad", 1).Flag },
		"no entry": func(r *Record) { *r = *trained("holder", "holder", 9, 1) },
	} {
		r := trained("entry", "a", 9, 1)
		change(r)
		if _, err := newBoard().Merge(r); err == nil {
			t.Errorf("%s: the record was accepted", name)
		}
	}
}
