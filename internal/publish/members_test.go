package publish

import (
	"strings"
	"testing"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/ledger/census"
)

func TestAShortIDOrANameMeansOnePartyOrIsRefused(t *testing.T) {
	party := func(end, operator, role string, stage *int) Party {
		const prefix = "12D3KooWGqV8aZftfMeQgAFTtrEUXcK6my6Daq79a1L78"
		id, err := peer.Decode(prefix + end)
		if err != nil {
			t.Fatal(err)
		}
		return Party{ID: id, Spends: true, Place: census.Place{Operator: operator, Role: role, Stage: stage}}
	}
	parties := []Party{
		party("1abcdef", "ada", "client", nil), party("2abcdef", "ada", "client", nil),
		party("1ABCDEF", "bob", "holder", new(1)), party("1ghjkmn", "bob", "client", nil),
	}
	for topUp, want := range map[TopUp]string{
		{ID: "2abcdef"}: "2abcdef", {ID: "ABCDEF"}: "1ABCDEF", {ID: " GHJKMN,\r\n"}: "1ghjkmn", {Operator: "Bob"}: "1ghjkmn",
		{ID: "abcdef"}: "end of 2 IDs", {ID: "Abcdef"}: "end of 3 IDs", {ID: "kmn"}: "no member", {Operator: "ada"}: "2 have that name", {Operator: " "}: "no client",
	} {
		got, err := topUp.choose(append([]Party{}, parties...))
		if err == nil && !strings.HasSuffix(got.ID.String(), want) || err != nil && (len(want) == 7 || !strings.Contains(err.Error(), want)) {
			t.Errorf("%+v gave %s, %v, want %q", topUp, got.ID, err, want)
		}
	}
}
