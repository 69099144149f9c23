"""What `flatten` recognises: expressions of feeling, the joints of clauses, and text to leave alone."""

import re

_VERY = r"(?:(?:so|very|really|truly|deeply|terribly|completely|perfectly|totally|quite|pretty|such) ){0,3}"
_I_AM = rf"(?:i'm|i am|we're|we are|i'd be|i'll be|i would be) (?:also |always |more than )?{_VERY}"
_IT_IS = r"(?:that|this|it|those|which)(?:'s| is| are| sounds| (?:must|can) (?:be|feel|have been))"
_EMOTION = (
    r"(?:feelings|emotion|this way|that way|sad|angry|anger|anxi|upset|scared|afraid|fear|worr|nervous"
    r"|overwhelm|frustrat|grie[fv]|lonel|guilt|ashamed|embarrass|stressed|excite|proud|cry"
    r"|disappoint|shaken|sense of (?:accomplishment|loss|relief))"
)
_MOVING = (
    r"(?:wonderful|fantastic|amazing|awesome|lovely|beautiful|incredible|exciting|thrilling|awful|terrible"
    r"|heart\w+ing|devastating|tragic|sad|upsetting|frustrating|overwhelming|scary|frightening|terrifying"
    r"|stressful|exhausting|poignant|bittersweet|understandable|unfortunate|embarrassing|unfair)"
)
# These also state facts ("It's hard to get a refund"), so they count only in a bare verdict.
_MILD = r"(?:great|good|nice|cool|huge|big|tough|hard|rough|difficult|painful|challenging|okay|ok|alright)"
_EVENT = r"(?:news|time|situation|experience|feeling|loss|story|tale|question|milestone|achievement|blow)"
_TO_BEAR = r"(?: (?:for you|right now|to (?:hear|be in|go through|deal with|carry|face|take in))){0,2}$"
_INTERJECTION = (
    r"(?:oh(?: no| dear| my(?: god| goodness)?| wow)?|ah+|aw+|wow|yay|hooray|ugh|ouch|oof|gosh|goodness|alas"
    r"|yikes|phew|whoa|hey|my (?:dear(?: friend)?|friend)|(?:you )?poor (?:thing|girl)|(?:un)?fortunately"
    r"|hm+|um+|sadly|thankfully|luckily)"
)

# Each pattern matches the start of a clause that only expresses feeling; "$" makes it the whole clause.
_FEELINGS = {
    "condolence": rf"(?:{_I_AM}|{_VERY})(?:sorry|saddened|heartbroken|worried sick)\b|i apologi[sz]e"
    r"|my (?:\w+ )?(?:condolences|sympath|apologies|heart (?:goes|breaks|aches)|thoughts are with)",
    "sympathy": r"i (?:can(?:'t|not)? )?(?:\w+ly |only |even )?(?:imagine|understand|see|sense|know|hear)"
    rf"(?: (?:you|that|this|completely)$| (?:how|why|what|that|your?|it|this)\b.{{0,40}}\b"
    rf"(?:feel|going through|{_EMOTION}|{_MOVING}|(?:hard|tough|difficult|painful|in pain)\b))"
    r"|i understand$|i feel for you|(?:i know )?(?:it|this)(?:'s not| is not| isn't) (?:been )?easy$"
    rf"|(?:it )?sounds like you(?:'re| are|'ve been) (?:going through|(?:\w+ ){{0,3}}{_EMOTION})"
    rf"|you must (?:be|feel) (?:\w+ ){{0,2}}(?:{_EMOTION}|thrilled|relieved|devastated|exhausted)",
    "verdict": rf"(?:(?:{_IT_IS}|sounds)(?: like)?|how) {_VERY}(?:an? |some )?{_VERY}(?:{_MOVING}"
    rf"(?:(?: and \w+)?(?: \w+)?{_TO_BEAR}| that you| to (?:hear|see|know)\b)|a lot{_TO_BEAR}"
    rf"|(?:{_MILD}(?: and \w+)?(?: {_EVENT}| accomplishment)?{_TO_BEAR}|great (?:to hear|that you)))"
    rf"|what an? (?:\w+ )?(?:{_MOVING}|{_MILD}|{_EVENT}|relief|shame|joy|nightmare)\b(?: \w+){{0,5}}$",
    "validation": rf"{_IT_IS} {_VERY}(?:okay|ok|normal|natural|valid|understandable)"
    rf"(?:$| (?:to|that|if|for you)\b.{{0,40}}\b(?:{_EMOTION}|not (?:to )?be (?:ok|okay|perfect)\b))"
    rf"|(?:your|these) (?:feelings|emotions) are {_VERY}(?:valid|normal|natural|understandable)"
    r"|you have every right to feel\b"
    r"|(?:it|this|that)(?:'s not| is not| isn't) your fault|(?:it's|there's) nothing to be ashamed"
    r"|thanks?(?: you)?(?: so much)? for (?:sharing|telling|trusting|opening|reaching|being)",
    "reassurance": r"(?:don't|do not|try not to|no need to) (?:worry|panic|fret)(?: about (?:it|that))?$"
    r"|you(?:'re| are)(?: not|n't) alone|(?:it|everything|things|you)(?:'ll| will|(?:'s|'re| is) going to) "
    r"(?:be (?:okay|ok|fine|alright|all right)|get better|work out)$"
    r"|(?:you|we)(?:'ll| will| can) get through (?:this|it)(?: together)?$",
    "congratulation": rf"(?:huge |big )?congrat(?:s|ulations)\b|well done$|good for you$|{_I_AM}proud\b"
    rf"|(?:{_MOVING}|great|good|nice) (?:job|work|news|question)$|you should (?:be|feel) {_VERY}proud"
    r"|you(?:'ve| have)? (?:earned|deserve) (?:it|this)$",
    "enthusiasm": rf"{_I_AM}(?:glad|happy|thrilled|excited|delighted|relieved|overjoyed)(?:$| (?:for|that"
    r"|you|we|i|it|to (?:hear|see|know|help|assist|chat|talk|listen|share))\b)|i can't wait to"
    r"|i love (?:that|this)\b",
    "encouragement": r"(?:you(?:'ve)? got this|you can do (?:it|this)|hang in there|stay strong|take care"
    rf"(?: of yourself)?|you(?:'re| are) (?:doing )?{_VERY}(?:great|amazing|brave|strong|your best))$"
    r"|you(?:'re| are) stronger than|i believe in you|(?:good|best of) luck|(?:i'm )?wishing you|i wish you"
    r"|i (?:\w+ly )?hope (?:you|your|this|that|things|it|everything)\b|be (?:gentle with|kind to) yourself$"
    r"|(?:i'm )?sending (?:you )?(?:\w+ ){0,3}(?:love|hugs?|strength)\b",
    "presence": rf"(?:{_I_AM}|i'll (?:always )?be )(?:right )?(?:here(?:$| (?:for you|with you|if you"
    r"|whenever|to (?:help|listen|support|offer|guide)))|rooting for|thinking of you)"
    r"|i'll do my best to help|(?:it's |it is )?(?:always )?(?:a pleasure|nice) to (?:meet|help|assist)",
    "interjection": rf"(?:{_INTERJECTION}|{_VERY}(?:wonderful|fantastic|amazing|awesome))$",
}
FEELING = re.compile("|".join(_FEELINGS.values()), re.IGNORECASE)
# A clause that opens with feeling stays whole if it goes on to code, a URL, advice or a further statement.
SUBSTANCE = re.compile(
    r"\0|\b(?:should(?! (?:be|feel) (?:\w+ )?proud)|recommend|suggest|make sure|as long as|unless|call"
    r"|contact|and (?:remember|keep|check|ask)|to (?:say|tell you|inform|report)|for (?:a|\d+) (?:day|week))"
    r"s?\b|, (?!(?:and|or|especially|even|as|the|an?|my|no matter)\b)(?:\S+ ){3}",
    re.IGNORECASE,
)
# What follows a lead-in may be news, so only the lead-in goes.
LEAD_IN = re.compile(
    rf"(?:(?:{_INTERJECTION}|(?:please,? )?don't worry(?:, though)?)(?:,| -|\.\.\.) (?:well, |but )?(?=\w)"
    rf"|(?:{_I_AM}(?:sorry|happy|glad) to (?:say|report|(?:tell|inform) you)|i'm afraid|the good news is"
    r"|(?:please )?rest assured|please know|i want (?:you to know|to (?:re)?assure you))(?: that|,)? "
    r"(?=(?:i|you|your|it|the|there|this|we|they|most)\b))*",
    re.IGNORECASE,
)
CONNECTIVE = re.compile(
    r"(?:(?:well|also|and|but|however|first(?: of all)?|remember(?: that)?|please|just|honestly"
    r"|no(?=,)),? ){0,3}",
    re.IGNORECASE,
)
_OPENS_CLAUSE = (
    r"(?!(?:which|especially|even|with|like|including)\b)"
    r"(?:(?:i|you|we|it|they|he|she|there|here|that's|let|please|if|what|how|(?:can|could|would|do|did|have"
    r"|are) (?:you|we)|(?:is|was) (?:it|there)|don't|do not|try|call|contact|ask|check|start|take|make|keep"
    r"|consider|talk|tell|use|write|remember|first|now|congratulations)\b"
    r"|(?:[\w'$%-]+ ){1,4}(?:is|are|was|were|has|have|will|can|may|must|should|needs?)\b)"
)
JOINT = re.compile(
    r"(?:[;:] | -{1,2} |(?<!\d) ?[\u2014\u2013] ?)(?:but |and |so )?"
    r"|, but (?!(?:not|also|very|still|worth)\b|\w+$)"
    r"|(?:, (?:and|so|as)| but| and(?= (?:i'm|please|you should)\b)|,? because|,) "
    rf"(?={_OPENS_CLAUSE})",
    re.IGNORECASE,
)
BARE_COMMA = re.compile(r", (?!(?:and|but|so) )")
CONDITIONAL_OFFER = re.compile(
    rf"(?:if|whenever|whatever|no matter) [^,\0]*, (?:{_FEELINGS['presence']})[^,\0]*$", re.IGNORECASE
)
MARKER = re.compile(
    r"\s*(?:(?:[-+*\u2022]|#{1,6}|(?P<number>\d{1,3}[.)])) +(?:\[[ x]\] )?)*(?:\*\*[^*]+(?::\*\*|\*\*:) *)?"
)
VERBATIM = re.compile(
    r"(?P<code>(?s:```.*?(?:```|\Z)|~~~.*?(?:~~~|\Z))|`[^`\n]+`|(?:https?://|www\.)\S*[^\s.,!?)*]"
    r"|^(?: {4}|\t)(?![ \t]*(?:[-+*]|\d+\.) ).+)|^ {0,3}>.*"
    r"|\"[^\"\n]*\"|\u201c[^\u201c\u201d\n]*\u201d|(?<![\w.!?])'(?:[^'\n]|\b'\b){1,200}'(?!\w)",
    re.MULTILINE,
)
# Ticks, crosses, arrows, coloured dots and warning signs carry information, so they are not listed.
_EMOJI = r"(?:[\U0001f300-\U0001f533\U0001f536-\U0001f7df\U0001f900-\U0001faff"
_EMOJI += r"\u2600\u2639\u263a\u2665\u2728\u2764\u2b50][\ufe0f\u200d\u2640\u2642]*)"
_GESTURE = r"(?:sigh(?:s|ing)?|smil(?:es?|ing)|hugs|nod(?:s|ding)|(?:laugh|chuckle|grin|gasp|pause)s|voice)\b"
_DECORATION = (
    rf"(?:{_EMOJI}|(?:^|(?<=[.!?-] ))(?=[(*][^()*\n]{{0,40}}(?<!\w){_GESTURE})"
    r"(?:\([a-z][^()\n]{0,60}\)|\*[a-z][^*\n]{0,60}\*)(?! ?[a-z]|\*))"
)
GUSH = r"(?:(?:really|truly|incredibly|absolutely|utterly|amazingly|wonderfully) )+"
TRIMS = {
    "emoji that ends a sentence": (rf"(?<=[a-z]) ?{_EMOJI}+(?= [A-Z][a-z'])", "."),
    "emoji that parts two words": (rf"(?<=[\w.,!?]) ?{_EMOJI}+(?=\w)", " "),
    "emoji or stage direction, leading": (rf"(?<!\S)(?:{_DECORATION} ?){{1,20}}(?<= )(?=\S)", ""),
    "emoji or stage direction, trailing": (rf"(?<=\*\*){_EMOJI}+ (?=\w)|(?: ?{_DECORATION})+", ""),
    "exclaimed question": (r"(?<=[?.])!+|(?<!!)!+(?=\?)", ""),
    "exclamation": (r"(?<![!\s(\[<])!+(?=[*_)\]]{0,4}(?:\s|$))", "."),
    "gushing adjective": (r"(?<= a )(?:wonderful|fantastic|lovely) (?=way|chance|tool|resource|place)", ""),
    "eagerness": (r"(?<=I'll) be (?:more than )?(?:happy|glad|delighted) to(?= \w)", ""),
}
INTENSIFIER = re.compile(
    rf"(?<!not )(?<!n't )(?<![\w-])(?P<article>an? )?{GUSH}(?!(?:and|or|but|is|are)\b)(?=(?P<next>[a-z]+))",
    re.IGNORECASE,
)
VOWEL_SOUND = re.compile(r"(?!us[eu]|uni(?![mn])|eu|one)[aeiou]|hon[eo]|hour", re.IGNORECASE)
