# Stored results rest on the generated problems, so any change here needs a new version of the task.

names: [Ana, Ben, Carl, Dana, Eva, Finn, Hugo, Ivy, Jon, Kim, Leo, Mia, Omar, Rosa, Sam]
things: [apples, beads, books, cards, coins, cups, eggs, hats, pens, plums, shells, stamps]
sizes: {train: 1024, validation: 64, test: 256}

# "formula | story". a, b and c are numbers, P and Q people, and x things. A formula is worked from left to right.
templates:
  train:
    - a+b   | {P} has {a} {x} and buys {b} more. How many {x} does {P} have now?
    - a-b   | {P} has {a} {x} and gives {b} to {Q}. How many {x} does {P} have left?
    - a*b   | There are {a} boxes with {b} {x} in each. How many {x} are there in all?
    - a/b   | {P} shares {a} {x} equally among {b} friends. How many does each friend get?
    - a+b-c | {P} has {a} {x}, finds {b} more and then loses {c}. How many does {P} have now?
    - a+b   | {P} has {a} {x} and {Q} has {b}. How many {x} do they have together?
    - a-b   | {P} has {a} {x} and {Q} has {b}. How many more {x} does {P} have than {Q}?
    - a*b   | A ticket costs {a} dollars. How many dollars do {b} tickets cost?
    - a/b   | {a} {x} are packed into bags of {b}. How many bags are filled?
    - a-b+c | A bus carries {a} people. {b} get off and {c} get on. How many are on the bus now?
    - a+b   | {a} birds sit on a roof and {b} more land there. How many birds are on the roof?
    - a-b   | A shop had {a} {x} and sold {b} of them. How many are still in the shop?
    - a*b   | {P} reads {a} pages a day. How many pages does {P} read in {b} days?
    - a/b   | {P} pays {a} dollars for {b} {x}. How many dollars does each one cost?
    - a+b+c | A jar holds {a} red, {b} blue and {c} green marbles. How many marbles is that?
    - a+b   | {P} has {a} {x}. {Q} has {b} more than {P}. How many {x} does {Q} have?
    - a-b   | {P} has {a} {x}. {Q} has {b} fewer than {P}. How many {x} does {Q} have?
    - a*b   | {P} has {a} {x}. {Q} has {b} times as many. How many {x} does {Q} have?
    - a/b   | {a} children form {b} equal teams. How many children are in each team?
    - a-b-c | {P} has {a} dollars, and spends {b} on lunch and {c} on tea. How many dollars remain?
    - a+b   | {P} walked {a} miles on Monday and {b} on Tuesday. How many miles is that in total?
    - a-b   | A rope is {a} feet long. {P} cuts off {b} feet. How many feet remain?
    - a*b   | A garden has {a} rows of {b} trees. How many trees does it have?
    - a/b   | A book has {a} pages. {P} reads {b} a day. How many days does it take?
    - a*b+c | {P} has {a} packs of {b} {x}, and {c} loose ones. How many {x} is that in all?
    - a+b   | A class has {a} girls and {b} boys. How many children are in the class?
    - a-b   | {P} needs {a} {x} and already has {b}. How many more does {P} need?
    - a*b   | {P} gives {a} {x} to each of {b} friends. How many {x} does {P} give away?
    - a/b   | {P} puts {a} {x} on {b} shelves, the same number on each. How many go on one shelf?
    - a*b-c | {P} buys {a} bags of {b} {x} and gives {c} away. How many {x} are left?
    - a+b   | A plant was {a} inches tall and grew {b} inches. How many inches tall is it now?
    - a-b   | Of {a} students, {b} are absent today. How many students are present?
    - a*b   | {P} earns {a} dollars an hour and works {b} hours. How many dollars does {P} earn?
    - a-b   | {P} is {a} years old. How old was {P} {b} years ago?
    - a+b   | {P} pays {a} dollars for a shirt and {b} for a cap. How many dollars does {P} spend?
    - a-b   | {a} ducks swim in a pond. Then {b} fly away. How many ducks stay?
  validation:
    - a+b   | A shelf holds {a} {x}. {P} adds {b} more. How many {x} does it hold now?
    - a-b   | {P} baked {a} buns and the family ate {b}. How many buns are left?
    - a*b   | Each van carries {a} people. How many people can {b} vans carry?
    - a/b   | {a} guests sit at {b} tables, equally many at each. How many sit at one table?
    - a+b-c | A farm has {a} goats, buys {b} and sells {c}. How many goats does it have then?
    - a+b   | {P} caught {a} fish and {Q} caught {b}. How many fish did they catch in all?
    - a-b   | A tower has {a} steps. {P} has climbed {b}. How many steps are still to climb?
    - a*b   | {P} draws {a} stars on each of {b} pages. How many stars does {P} draw?
  test:
    - a+b   | {P} scored {a} points in one game and {b} in the next. How many points is that altogether?
    - a-b   | A basket held {a} {x}. {P} took out {b}. How many {x} remain in the basket?
    - a*b   | A house has {a} floors, and each floor has {b} rooms. How many rooms are there?
    - a/b   | {P} splits {a} {x} into {b} equal piles. How many {x} are in each pile?
    - a-b+c | {P} had {a} {x}, sold {b} and later bought {c}. How many {x} does {P} own now?
    - a+b   | {a} cars are in a car park when {b} more arrive. How many cars are there now?
    - a-b   | {P} blew up {a} balloons, but {b} popped. How many balloons are left?
    - a*b   | {P} swims {a} laps every day for {b} days. How many laps does {P} swim?
    - a/b   | A ribbon of {a} inches is cut into {b} equal parts. How many inches long is each part?
    - a+b+c | A zoo has {a} lions, {b} bears and {c} wolves. How many animals is that in total?
    - a+b   | {P} owns {a} {x} and gets {b} more from {Q}. How many {x} does {P} own now?
    - a-b   | A tank holds {a} litres, and {b} litres leak out. How many litres are still in it?
    - a*b   | One tray holds {a} {x}. How many {x} are on {b} full trays?
    - a/b   | {a} campers sleep in tents, {b} in each tent. How many tents do they need?
    - a-b   | {P} picked {a} pears and {Q} picked {b}. How many more pears did {P} pick?
    - a*b+c | A hall has {a} rows of {b} chairs and {c} spare chairs. How many chairs does it have?
