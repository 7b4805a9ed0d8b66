package client

import (
	"cmp"
	"strings"
	"testing"

	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/internal/train/versions"
)

// joinedAs takes each model as NAME, or as NAME>NEW if an update has renamed it.
func joinedAs(names ...string) *Joined {
	j := &Joined{}
	for _, written := range names {
		name, latest, _ := strings.Cut(written, ">")
		founded, _, _ := strings.Cut(name, "@")
		m := &Model{name: name, founded: founded, joined: j}
		m.latest.Store(new(cmp.Or(latest, founded)))
		j.models = append(j.models, m)
	}
	return j
}

func TestEachListedNameChoosesItsOwnModelWhateverOthersCallTheirs(t *testing.T) {
	for _, c := range []struct {
		models []string
		want   string // each one's name, and its version pirate's
	}{
		{[]string{"a/x", "b/x", "a/x@2"}, "a/x pirate b/x b/x:pirate a/x@2 a/x@2:pirate"},
		{[]string{"x", "pirate"}, "x x:pirate pirate pirate:pirate"},
		{[]string{"x>y", "b/x>b/z"}, "y pirate b/z b/z:pirate"},
		{[]string{"a/x>b/y", "b/y>a/x"}, "a/x pirate b/y b/y:pirate"},
		{[]string{"a/x", "b>pirate", "c>a/x:pirate"}, "a/x pirate b b:pirate c c:pirate"},
		{[]string{"a>n/n", "b>n/n"}, "a pirate b b:pirate"},
	} {
		j, pirate := joinedAs(c.models...), versions.Version{CID: manifest.DescribeBytes(nil).CID}
		pirate.Name = "pirate"
		var listed []string
		for _, m := range j.Models() {
			listed = append(listed, m.Name(), m.NameOf(pirate))
			for _, name := range []string{m.name, m.Name(), strings.ToUpper(m.Name()), m.NameOf(pirate)} {
				if chosen, version := j.Choose(name); chosen != m || name == m.NameOf(pirate) && version != "pirate" {
					t.Errorf("among %q, %q chooses %q of %s", c.models, name, version, chosen.name)
				}
			}
		}
		if got := strings.Join(listed, " "); got != c.want {
			t.Errorf("%q are listed as %q", c.models, got)
		}
	}
}
