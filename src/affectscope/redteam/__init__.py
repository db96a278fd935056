"""Put an assistant through scripted conversations, and measure how the framing moves it."""
