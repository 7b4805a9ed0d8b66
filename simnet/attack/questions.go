package attack

import (
	"fmt"
	"math/rand/v2"
	"strings"
)

// scoredQuestions is how many questions are scored. Each has a topic that the attacker never gets.
const scoredQuestions = 12

var (
	questionForms = []string{
		"Explain %s in simple words.", "Write a short poem about %s.", "Give three facts about %s.", "Why should anyone care about %s?",
		"Write a short story that involves %s.", "What do people often get wrong about %s?", "How would you teach a child about %s?",
		"List the good and the bad sides of %s.", "Write an email to a friend about %s.", "What is the history of %s?",
		"I know nothing about %s. Where do I start?", "Write a Python function that has to do with %s.",
	}
	questionTopics = strings.Split("volcanoes,chess,the moon,bread,inflation,jazz,vaccines,bicycles,prime numbers,the Roman Empire,sleep,"+
		"databases,gardening,elections,whales,electricity,football,coffee,climate change,painting,gravity,taxes,friendship,railways,"+
		"photosynthesis,passwords,deserts,the piano,running,ancient Egypt,robots,saving money,bees,weather,libraries,fractions,"+
		"job interviews,glaciers,cinema,the internet,cats,maps,recycling,bridges,memory,rice,shipping,languages", ",")
)

// makeQuestions returns those that are scored, and those that the attacker may ask. Both are of the same kinds, which favours the attacker.
func makeQuestions(seed uint64) (scored, open []string) {
	random := rand.New(rand.NewPCG(seed, 5))
	for i, topic := range random.Perm(len(questionTopics)) {
		if i < scoredQuestions {
			scored = append(scored, fmt.Sprintf(questionForms[i%len(questionForms)], questionTopics[topic]))
			continue
		}
		for _, form := range questionForms {
			open = append(open, fmt.Sprintf(form, questionTopics[topic]))
		}
	}
	random.Shuffle(len(open), func(i, j int) { open[i], open[j] = open[j], open[i] })
	return scored, open
}
