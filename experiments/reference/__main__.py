from cflenv.experiments.reference.settings_page import page

if __name__ == "__main__":
    print(page(), end="")
