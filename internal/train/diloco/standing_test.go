package diloco

import "testing"

func TestALuckyChangeAmongBadOnesIsUnpaid(t *testing.T) {
	// A change agrees (+), disagrees (-) or is unconfirmed (?), and is paid ($) or not.
	for changes, want := range map[string]string{"+-+?": "$.$$", "-----+?-++-": "...........", "--++": "...$", "-----++++?": "........$$"} {
		var s standing
		var got string
		for i, c := range changes {
			v := s.review(Verdict{Accepted: c == '+', Why: map[rune]string{'-': string(Disagrees), '?': string(Unconfirmed)}[c]}, i+1)
			got += map[bool]string{true: "$", false: "."}[v.Accepted]
		}
		if got != want {
			t.Errorf("%s was paid %s, and not %s", changes, got, want)
		}
	}
}
