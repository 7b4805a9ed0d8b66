package attack

import (
	"fmt"
	"math/rand/v2"
	"strings"
)

// makeStories makes up at least so many bytes of text. To predict it, a model must learn spelling, a
// little grammar, which thing each trade sells, and to recall the names and goods of the tale so far.
func makeStories(seed uint64, size int) string {
	names := strings.Fields("Ada Boris Carmen Dmitri Esther Farid Greta Hiro Ines Jonas Keiko Lucas Mira Nadia Oscar Priya")
	places := strings.Fields("harbour market bridge orchard station valley castle meadow tower river village forest")
	moods := strings.Fields("quiet clever weary cheerful stubborn honest hungry patient young curious")
	trades := strings.Fields("baker miller tailor potter smith farmer weaver fisher cobbler grocer")
	goods := strings.Fields("loaves sacks coats bowls nails eggs rugs herrings boots lemons")
	numbers := strings.Fields("two three four five six seven eight nine")
	random := rand.New(rand.NewPCG(seed, 3))
	pick := func(words []string) string { return words[random.IntN(len(words))] }

	var text strings.Builder
	for text.Len() < size {
		trade := random.IntN(len(trades))
		cast := strings.NewReplacer("HERO", pick(names), "FRIEND", pick(names), "PLACE", pick(places), "TRADE", trades[trade], "GOODS", goods[trade])
		story := fmt.Sprintf("HERO the %s TRADE met FRIEND by the PLACE.", pick(moods))
		for range 2 + random.IntN(4) {
			story += " " + pick([]string{
				"FRIEND asked HERO for " + pick(numbers) + " GOODS.",
				"The TRADE sold " + pick(numbers) + " GOODS to a " + pick(moods) + " " + pick(trades) + ".",
				"They walked from the PLACE to the " + pick(places) + ".",
				`"You look ` + pick(moods) + `, FRIEND," said HERO.`,
				"FRIEND left the GOODS with " + pick(names) + ".",
				"No one at the PLACE was as " + pick(moods) + " as HERO.",
			})
		}
		text.WriteString(cast.Replace(story) + "\n")
	}
	return text.String()
}
