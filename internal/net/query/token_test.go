package query

import (
	"reflect"
	"testing"

	"github.com/gimbal/gimbal/internal/compute/sample"
	"github.com/gimbal/gimbal/internal/net/wire"
)

func TestATokenSurvivesItsPacket(t *testing.T) {
	for _, want := range []Token{{ID: 70_000}, {ID: 3, Odds: &sample.Odds{Logprob: -1}}} {
		packet, err := want.Packet()
		if got, readErr := ReadToken(packet); err != nil || readErr != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%+v became %+v (%v, %v)", want, got, err, readErr)
		}
	}
	if _, err := ReadToken(wire.Packet{Body: []byte{1}}); err == nil {
		t.Error("a token with half an id was read")
	}
}
